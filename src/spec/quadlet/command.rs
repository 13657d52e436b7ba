//! The command that the generator has made of a Quadlet file.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::spec::command_line::OneOff;
use crate::spec::values::{Scalar, Secret};

/// The flags whose value may be the same word as the image.
const NAMING_FLAGS: [&str; 6] = [
    "--name",
    "--hostname",
    "--network",
    "--network-alias",
    "--pod",
    "--user",
];

/// The flags whose repetitions mean the same in any order.
const UNORDERED_FLAGS: [&str; 10] = [
    "-v",
    "--env",
    "--label",
    "--annotation",
    "--publish",
    "--cap-add",
    "--cap-drop",
    "--secret",
    "--add-host",
    "--device",
];

/// A command of Podman's, with its specifiers resolved.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Command {
    pub words: Vec<String>,
    /// False if systemd puts something in it that is not known here. Such a word is as written.
    pub is_exact: bool,
    /// Where the image is among the words, if the command runs one.
    pub image_at: Option<usize>,
}

impl Command {
    /// A command that runs `image`, if it runs one.
    pub fn new(words: Vec<String>, is_exact: bool, image: Option<&str>) -> Self {
        let image_at = image.and_then(|image| {
            let mut pairs = words.windows(2);
            let before = pairs
                .position(|pair| pair[1] == image && !NAMING_FLAGS.contains(&pair[0].as_str()));
            before.map(|index| index + 1)
        });
        Self {
            words,
            is_exact,
            image_at,
        }
    }

    /// Its flags up to the image, each with the word that follows unless that is a flag too.
    pub fn flags(&self) -> Vec<(&str, &str)> {
        flags(&self.words[..self.image_at.unwrap_or(self.words.len())])
    }

    /// The same container without what only the unit's own can have.
    pub fn one_off(&self) -> Option<OneOff> {
        const SWITCHES: [&str; 6] = ["-d", "--detach", "--rm", "--replace", "-P", "--publish-all"];
        const OWN: [&str; 10] = [
            "--name",
            "--cidfile",
            "--sdnotify",
            "--cgroups",
            "--publish",
            "-p",
            "--ip",
            "--ip6",
            "--mac-address",
            "--network-alias",
        ];
        let (before, rest) = self.words.split_at(self.image_at?);
        let mut words = before.iter().skip_while(|it| *it != "run").skip(1);
        let mut flags = Vec::new();
        while let Some(word) = words.next() {
            let flag = word.split('=').next().unwrap_or_default();
            if OWN.contains(&word.as_str()) {
                words.next();
            } else if !OWN.contains(&flag) && !SWITCHES.contains(&flag) {
                flags.push(word.clone());
            }
        }
        Some(OneOff {
            flags,
            image: rest[0].clone(),
            command: rest[1..].to_vec(),
            environment: BTreeMap::new(),
            files: Vec::new(),
        })
    }

    /// The values of the flag with any of these spellings.
    pub fn values(&self, spellings: &[&str]) -> Vec<&str> {
        let mut flags = self.flags();
        flags.retain(|(flag, _)| spellings.contains(flag));
        flags.into_iter().map(|(_, value)| value).collect()
    }

    /// The secrets that it names, without their options.
    pub fn secrets(&self) -> Vec<Secret> {
        let named_in = |value: &str| {
            let source = value
                .split(',')
                .find_map(|field| field.strip_prefix("source="));
            Secret::read(source.or(value.split(',').next())?)
        };
        self.values(&["--secret"])
            .into_iter()
            .filter_map(named_in)
            .collect()
    }

    /// Whether a container that Podman says was created by `found` is what this command would
    /// create. `None` if that cannot be told.
    pub fn has_created(&self, found: &[String]) -> Option<bool> {
        if !self.is_exact || found.is_empty() {
            return None;
        }
        if self.words.iter().skip(1).take(2).eq(["pod", "create"]) {
            return Some(canonical(flags(found)) == canonical(flags(&self.words)));
        }
        let image_at = self.image_at?;
        let Some(before) = found.strip_suffix(&self.words[image_at..]) else {
            return Some(false);
        };
        Some(canonical(flags(before)) == canonical(self.flags()))
    }
}

fn flags(words: &[String]) -> Vec<(&str, &str)> {
    let mut flags = Vec::new();
    for (index, word) in words.iter().enumerate() {
        if !word.starts_with('-') {
            continue;
        }
        let next = words.get(index + 1).filter(|next| !next.starts_with('-'));
        flags.push(
            word.split_once('=')
                .unwrap_or((word, next.map_or("", String::as_str))),
        );
    }
    flags
}

/// A pinned image switches updates off, so that label tells nothing. Nor does an address that a run has kept.
fn canonical<'a>(flags: Vec<(&'a str, &'a str)>) -> BTreeMap<&'a str, Vec<&'a str>> {
    let mut by_name: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for (flag, value) in flags {
        let earlier = by_name.get(flag).into_iter().flatten();
        let is_kept_address = flag == "--network"
            && earlier
                .filter_map(|it| value.strip_prefix(it))
                .any(|rest| rest.starts_with(":ip=") || rest.starts_with(",ip="));
        if !value.starts_with("io.containers.autoupdate=") && !is_kept_address {
            by_name.entry(flag).or_default().push(value);
        }
    }
    for (flag, values) in &mut by_name {
        if UNORDERED_FLAGS.contains(flag) {
            values.sort_unstable();
        }
    }
    by_name
}
