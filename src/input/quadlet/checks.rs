//! The mistakes in a Quadlet file that the generator lets through.

use std::path::PathBuf;
use std::rc::Rc;

use crate::host::generator::Generator;
use crate::input::diagnostic::{Diagnostics, Mistake, Place};
use crate::input::rootless;
use crate::spec::quadlet::syntax::{Assignment, Document, boolean, split_words};
use crate::spec::quadlet::{ENVIRONMENT, Form, OWN_SECTION};
use crate::spec::realm::Realm;
use crate::spec::secrets::{HIDDEN, printable};
use crate::spec::settings::near_miss;
use crate::spec::unit_file::socket;
use crate::spec::values::{AbsolutePath, Calendar, DataSource, Listener, Scalar, Span};

const OWN_KEYS: [&str; 7] = [
    "Snapshot",
    "StartOrder",
    "Watch",
    "Rollback",
    "Timeout",
    "Settle",
    "Probation",
];

/// Podman's keys that take a boolean. It reads any other word as false.
const BOOLEAN_KEYS: [&str; 15] = [
    "ReadOnly",
    "ReadOnlyTmpfs",
    "NoNewPrivileges",
    "RunInit",
    "SecurityLabelDisable",
    "SecurityLabelNested",
    "EnvironmentHost",
    "StartWithPod",
    "HttpProxy",
    "DisableDNS",
    "Internal",
    "IPv6",
    "Copy",
    "TLSVerify",
    "AllTags",
];

/// Podman's keys whose values are split into words.
const WORD_KEYS: [&str; 7] = [
    ENVIRONMENT,
    "Exec",
    "PodmanArgs",
    "GlobalArgs",
    "Label",
    "Annotation",
    "Sysctl",
];

/// systemd's keys that take one of a few words, of which it ignores any other.
const CHOICES: [(&str, &[&str]); 2] = [
    (
        "Restart",
        &[
            "no",
            "always",
            "on-success",
            "on-failure",
            "on-abnormal",
            "on-abort",
            "on-watchdog",
        ],
    ),
    (
        "Type",
        &[
            "simple",
            "exec",
            "forking",
            "oneshot",
            "dbus",
            "notify",
            "notify-reload",
            "idle",
        ],
    ),
];

/// One Quadlet file or drop-in, parsed.
pub struct UnitFile {
    pub path: PathBuf,
    pub document: Document,
    pub realm: Rc<Realm>,
}

impl UnitFile {
    /// Reports a mistake at an assignment. Its value is not shown, since it may be a password.
    pub fn report(&self, at: &Assignment, mistake: Mistake, to: &mut Diagnostics) {
        self.report_line(at.line, &format!("{}={HIDDEN}", at.key), mistake, to);
    }

    fn report_line(&self, line: usize, excerpt: &str, mistake: Mistake, to: &mut Diagnostics) {
        let place = Place {
            line,
            column: 1,
            excerpt: printable(excerpt),
            caret: 0,
        };
        to.add(&self.path, Some(place), mistake);
    }

    /// Reports all that can be told of a unit file without generating it. It is whole unless it is
    /// a drop-in.
    pub fn check(
        &self,
        form: Form,
        is_whole: bool,
        generator: &dyn Generator,
        diagnostics: &mut Diagnostics,
    ) {
        let mut sections = vec!["Unit", "Install", OWN_SECTION, form.section()];
        if form.is_generated() {
            sections.extend(["Service", "Quadlet"]);
        }
        self.check_layout(&form.to_string(), &sections, diagnostics);
        self.check_assignments(diagnostics, |found| match found.section.as_str() {
            OWN_SECTION => in_own_key(found),
            section if !sections.contains(&section) || section == "Quadlet" => None,
            section if section == form.section() && form.is_generated() => {
                in_podmans_key(found, form, generator)
            }
            _ => in_socket(found).or_else(|| in_systemds_key(found, generator)),
        });
        self.check_boot_target(diagnostics);
        if form == Form::Socket && is_whole {
            self.check_socket(diagnostics);
        }
    }

    fn check_socket(&self, diagnostics: &mut Diagnostics) {
        let mut assignments = self.document.assignments.iter();
        if !assignments.any(|found| found.key.starts_with("Listen") && !found.value.is_empty()) {
            diagnostics.error(
                &self.path,
                "this socket listens nowhere",
                "add `ListenStream=PORT` under [Socket]",
            );
        }
        self.check_overlaps(diagnostics);
    }

    /// Finds the streams that the kernel would not bind, because an earlier one has the address.
    fn check_overlaps(&self, diagnostics: &mut Diagnostics) {
        let setting = |key| self.document.last("Socket", key).unwrap_or_default();
        if boolean(setting("ReusePort")) == Some(true) {
            return;
        }
        let binding = setting("BindIPv6Only");
        let is_ipv6_only = binding == "ipv6-only" || boolean(binding) == Some(true);
        let mut streams: Vec<(&Assignment, Listener)> = Vec::new();
        for found in &self.document.assignments {
            if found.key.starts_with("Listen") && found.value.is_empty() {
                streams.clear();
            } else if found.key == "ListenStream"
                && let Some(mut listener) = Listener::read(&found.value)
            {
                if is_ipv6_only && found.value.parse::<u16>().is_ok() {
                    listener.address.insert_str(0, "[::]:");
                }
                streams.push((found, listener));
            }
        }
        for (index, (found, one)) in streams.iter().enumerate() {
            for (earlier, other) in &streams[..index] {
                let remedy = if socket::overlap(one, other) {
                    "keep one"
                } else if !is_ipv6_only && socket::needs_ipv6_only(&[one.clone(), other.clone()]) {
                    "add `BindIPv6Only=ipv6-only`, without which [::] takes IPv4 too"
                } else {
                    continue;
                };
                let message = format!("this address overlaps that in line {}", earlier.line);
                self.report(found, Mistake::error(message, remedy), diagnostics);
            }
        }
    }

    fn check_layout(&self, ending: &str, sections: &[&str], diagnostics: &mut Diagnostics) {
        for line in &self.document.bad_lines {
            let mistake = Mistake::error(
                "this is neither a comment, a [Section] nor a Key=value within one",
                "begin a comment with `#`, or end the line before with `\\` to continue it",
            );
            self.report_line(*line, HIDDEN, mistake, diagnostics);
        }
        for (name, line) in &self.document.sections {
            if let Some(mistake) = in_section(name, ending, sections) {
                self.report_line(*line, &format!("[{name}]"), mistake, diagnostics);
            }
        }
    }

    fn check_assignments(
        &self,
        diagnostics: &mut Diagnostics,
        find: impl Fn(&Assignment) -> Option<Mistake>,
    ) {
        for found in &self.document.assignments {
            let needs_root = rootless::in_assignment(&found.section, &found.key, &found.value);
            let needs_root = needs_root.filter(|_| self.realm.is_rootless());
            for mistake in find(found).into_iter().chain(needs_root) {
                self.report(found, mistake, diagnostics);
            }
        }
    }

    /// A user's systemd has no `multi-user.target`, and says nothing of a unit that it wants.
    fn check_boot_target(&self, diagnostics: &mut Diagnostics) {
        let targets = self.document.words("Install", "WantedBy");
        let mut assignments = self.document.assignments.iter();
        if self.realm.is_rootless()
            && targets
                .iter()
                .all(|target| target != self.realm.boot_target)
            && let Some(found) = assignments
                .find(|found| found.key == "WantedBy" && found.value.contains("multi-user.target"))
        {
            let message = "a user has no multi-user.target, so no boot would start this";
            let mistake = Mistake::error(message, "add default.target");
            self.report(found, mistake, diagnostics);
        }
    }
}

/// A section that nothing reads. One that is nearly a known one was meant to have effect.
fn in_section(name: &str, ending: &str, sections: &[&str]) -> Option<Mistake> {
    if sections.contains(&name) {
        return None;
    }
    let message = format!("a .{ending} file has no section [{name}]");
    match closest(name, sections.iter().copied()) {
        Some(meant) => Some(Mistake::error(message, format!("did you mean [{meant}]?"))),
        None if name.starts_with("X-") => None,
        None => Some(Mistake::warning(
            message,
            format!("its sections are {}", sections.join(", ")),
        )),
    }
}

/// The candidate that `word` is a near miss of, whatever the case of either.
fn closest<'a>(word: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let mut candidates = Vec::from_iter(candidates).into_iter();
    let lower = Vec::from_iter(candidates.clone().map(str::to_ascii_lowercase));
    let found = near_miss(word, lower.iter().map(String::as_str))?;
    candidates.find(|one| one.eq_ignore_ascii_case(found))
}

/// systemd passes over a key that it does not know, which a later version may.
fn unknown_key<'a>(found: &Assignment, known: impl Iterator<Item = &'a str>) -> Option<Mistake> {
    let message = format!("[{}] has no key `{}`", found.section, found.key);
    let remedy = "remove it, or begin its name with `X-` to keep it as a note";
    Some(match closest(&found.key, known) {
        Some(meant) => Mistake::error(message, format!("did you mean `{meant}`?")),
        None if found.section == OWN_SECTION => Mistake::error(message, remedy),
        None => Mistake::warning(message, remedy),
    })
}

fn bad_value(found: &Assignment, remedy: &str) -> Option<Mistake> {
    let message = format!("this is no value for `{}`", found.key);
    Some(Mistake::error(message, remedy))
}

fn in_own_key(found: &Assignment) -> Option<Mistake> {
    let value = found.value.as_str();
    let (is_sound, remedy) = match found.key.as_str() {
        "StartOrder" => (value.parse::<i32>().is_ok(), "write a whole number"),
        "Snapshot" => {
            let is_data =
                |word: &String| word.starts_with(['.', '%']) || DataSource::read(word).is_some();
            (
                split_words(value).is_some_and(|all| all.iter().all(is_data)),
                "write volumes or directories as in Volume=, with spaces between them",
            )
        }
        "Rollback" => (boolean(value).is_some(), "write true or false"),
        "Timeout" | "Settle" | "Probation" => (Span::read(value).is_some(), Span::REMEDY),
        "Watch" => {
            let paths = split_words(value);
            let are_absolute = paths.is_some_and(|paths| {
                paths.iter().all(|path| {
                    path.starts_with("%h/")
                        || path.starts_with("%E/")
                        || AbsolutePath::read(path).is_some()
                })
            });
            (
                are_absolute,
                "write absolute paths, with spaces between them",
            )
        }
        "Update" => (
            false,
            "remove it: `start-first` needs a definition or a Compose file, and a Quadlet unit can have a socket",
        ),
        key if key.starts_with("X-") => return None,
        _ => return unknown_key(found, OWN_KEYS.into_iter()),
    };
    if is_sound || value.is_empty() {
        return None;
    }
    bad_value(found, remedy)
}

/// An address that systemd would not listen at.
fn in_socket(found: &Assignment) -> Option<Mistake> {
    let value = found.value.as_str();
    match found.key.as_str() {
        // Paths, specifiers, interfaces and other families are left to systemd.
        "ListenStream" | "ListenDatagram"
            if !value.is_empty()
                && !value.starts_with(['/', '@'])
                && !value.starts_with("vsock")
                && !value.contains('%') =>
        {
            let is_sound = Listener::read(value).is_some() && !value.contains('/');
            if is_sound {
                None
            } else {
                bad_value(found, "write 8080, 127.0.0.1:8080 or a path")
            }
        }
        _ => None,
    }
}

fn in_systemds_key(found: &Assignment, generator: &dyn Generator) -> Option<Mistake> {
    let value = found.value.as_str();
    let choices = CHOICES
        .iter()
        .find(|(key, _)| *key == found.key && found.section == "Service");
    if let Some((_, words)) =
        choices.filter(|(_, words)| !value.is_empty() && !words.contains(&value))
    {
        return bad_value(found, &format!("write one of {}", words.join(", ")));
    }
    if found.key == "OnCalendar"
        && !value.is_empty()
        && !value.contains('%')
        && Calendar::read(value).is_none()
    {
        return Some(Mistake::warning(
            "systemd passes over a time that it cannot read",
            "try it with `systemd-analyze calendar`",
        ));
    }
    let keys = generator.known_keys()?.get(&found.section)?;
    match keys.get(&found.key) {
        None if found.key.starts_with("X-") => None,
        None => unknown_key(found, keys.keys().map(String::as_str)),
        Some(true) if !value.is_empty() && boolean(value).is_none() => {
            bad_value(found, "write true or false")
        }
        Some(_) => None,
    }
}

fn in_podmans_key(found: &Assignment, form: Form, generator: &dyn Generator) -> Option<Mistake> {
    let key = found.key.as_str();
    let value = found.value.as_str();
    if value.is_empty() {
        return None;
    }
    let is_boolean = BOOLEAN_KEYS.contains(&key) || (key == "Notify" && value != "healthy");
    // systemd takes these two for true, and Podman for false.
    let is_misread = ["y", "t"].contains(&value.trim_matches('"').to_ascii_lowercase().as_str());
    if is_boolean && (is_misread || boolean(value.trim_matches('"')).is_none()) {
        return bad_value(found, "write true or false");
    }
    if key == "PublishPort" && !is_port_mapping(value.trim_matches('"')) {
        return bad_value(
            found,
            "write [[IP:]HOST_PORT:]PORT[/PROTOCOL], with ports up to 65535",
        );
    }
    if !WORD_KEYS.contains(&key) {
        return None;
    }
    let Some(words) = split_words(value) else {
        return Some(Mistake::error(
            format!("a quote in `{key}` is not closed"),
            "close it, or write `\\` before it",
        ));
    };
    if key != "PodmanArgs" || form != Form::Container {
        return None;
    }
    let flags = words.iter().filter_map(|word| word.split('=').next());
    let unknown = flags
        .filter(|flag| flag.starts_with("--") && flag.len() > 2)
        .find(|flag| generator.lacks_flag(flag))?;
    Some(Mistake::error(
        format!("`podman run` has no flag `{unknown}`"),
        "see `podman run --help`",
    ))
}

/// One with a variable or a specifier is known only to systemd.
fn is_port_mapping(value: &str) -> bool {
    let (ports, protocol) = value.split_once('/').unwrap_or((value, "tcp"));
    let is_range = |text: &str| text.splitn(2, '-').all(|port| port.parse::<u16>().is_ok());
    let mut parts = ports.rsplit(':');
    let is_sound = parts.next().is_some_and(is_range)
        && parts
            .next()
            .is_none_or(|host| host.is_empty() || is_range(host))
        && protocol
            .split(',')
            .all(|one| ["tcp", "udp", "sctp"].contains(&one));
    is_sound || value.contains(['$', '%'])
}
