//! Questions to SELinux's policy, through the kernel's own file system. Each has no answer on a
//! node without SELinux, or for a caller who may not ask.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;

use crate::host::paths::SELINUX_SWITCH;

/// Where the kernel's file system is mounted.
pub const ROOT: &str = "/sys/fs/selinux";

/// In the flags of a decision: the subject's denials are only logged.
const PERMISSIVE_DOMAIN: u32 = 1;

/// Whether the kernel labels things, be it enforcing or permissive.
pub fn is_enabled() -> bool {
    Path::new(SELINUX_SWITCH).exists()
}

/// The label of a file, or of what a link leads to.
pub fn label_of_file(path: &str) -> Option<String> {
    let mut buffer = [0; 4096];
    let length = rustix::fs::getxattr(path, "security.selinux", &mut buffer[..]).ok()?;
    Some(trimmed(&String::from_utf8_lossy(&buffer[..length])))
}

/// The label that a program gets when this process runs it.
pub fn label_after_exec(pid: u32, program: &str) -> Option<String> {
    let parent = trimmed(&fs::read_to_string(format!("/proc/{pid}/attr/current")).ok()?);
    let file = label_of_file(program)?;
    let class = number("class/process/index")?;
    ask("create", &format!("{parent} {file} {class}"))
}

/// Whether the kernel would now refuse a subject any of these permissions on an object.
pub fn forbids(subject: &str, object: &str, class: &str, permissions: &[&str]) -> Option<bool> {
    if number("enforce")? == 0 {
        return Some(false);
    }
    let mut wanted = 0;
    for permission in permissions {
        // A class numbers its permissions from one.
        let place = number(&format!("class/{class}/perms/{permission}"))?;
        wanted |= 1u32.checked_shl(place.checked_sub(1)?)?;
    }
    let class = number(&format!("class/{class}/index"))?;
    let decision = ask("access", &format!("{subject} {object} {class} {wanted:x}"))?;
    refuses(&decision, wanted)
}

/// A decision is six numbers. The first has the permissions that are allowed, and the last its flags.
fn refuses(decision: &str, wanted: u32) -> Option<bool> {
    let field = |index| u32::from_str_radix(decision.split(' ').nth(index)?, 16).ok();
    Some(field(0)? & wanted != wanted && field(5)? & PERMISSIVE_DOMAIN == 0)
}

/// The kernel answers on the descriptor that the question was written to.
fn ask(file: &str, question: &str) -> Option<String> {
    let path = Path::new(ROOT).join(file);
    let mut file = File::options().read(true).write(true).open(path).ok()?;
    file.write_all(question.as_bytes()).ok()?;
    let mut answer = String::new();
    file.read_to_string(&mut answer).ok()?;
    Some(trimmed(&answer))
}

fn number(file: &str) -> Option<u32> {
    let text = fs::read_to_string(Path::new(ROOT).join(file)).ok()?;
    trimmed(&text).parse().ok()
}

fn trimmed(text: &str) -> String {
    text.trim_end_matches(['\0', '\n']).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_missing_permission_is_a_refusal_unless_the_domain_is_permissive() {
        assert_eq!(refuses("1e ffffffff 0 ffffffff 12 0", 6), Some(false));
        assert_eq!(refuses("1a ffffffff 0 ffffffff 12 0", 6), Some(true));
        assert_eq!(refuses("1a ffffffff 0 ffffffff 12 1", 6), Some(false));
        assert_eq!(refuses("", 6), None);
    }
}
