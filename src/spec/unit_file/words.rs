//! Spells text so that systemd passes it on as it is.

/// The program that every unit calls.
pub const PODMAN: &str = "/usr/bin/podman";

/// An `Exec` line that runs a shell script.
pub fn shell(script: &str) -> String {
    format!("/bin/sh -c {}", quote(script))
}

/// The filter for the container with exactly this name. `.` is all that a name can hold of a
/// regular expression's syntax.
pub fn name_filter(name: &str) -> String {
    format!("name=^{}$", name.replace('.', "[.]"))
}

/// Spells a path for a setting that lists paths, where `$` means nothing.
pub fn path(path: &str) -> String {
    if is_plain(path) {
        return path.to_owned();
    }
    let escaped = path.replace('\\', "\\\\").replace('"', "\\\"");
    format!("\"{}\"", escaped.replace('%', "%%"))
}

/// Whether a word means itself in any setting.
pub fn is_plain(word: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-./=:,+@".contains(c);
    !word.is_empty() && word.chars().all(is_plain)
}

/// Spells a program's arguments.
pub fn command_line(words: &[String]) -> String {
    let quoted: Vec<String> = words.iter().map(|word| quote(word)).collect();
    quoted.join(" ")
}

/// Spells one word of an `Exec` line so that it reaches the program as it is.
pub fn quote(word: &str) -> String {
    if is_plain(word) {
        return word.to_owned();
    }
    let mut quoted = String::from('"');
    for c in word.chars() {
        match c {
            '%' | '$' => quoted.extend([c, c]),
            '"' | '\\' => quoted.extend(['\\', c]),
            '\0'..='\x1f' | '\x7f' => quoted.push_str(&format!("\\x{:02x}", u32::from(c))),
            _ => quoted.push(c),
        }
    }
    quoted.push('"');
    quoted
}
