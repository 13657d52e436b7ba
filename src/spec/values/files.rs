//! Content that travels with a definition: a container's `files`, and a secret's value.

use std::collections::BTreeMap;
use std::fmt::{self, Debug, Formatter};
use std::path::{Component, Path};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value as Json, json};

use super::setting::{Setting, Shape, read_scalar};
use crate::syntax::{Member, Node, Problem, Value};

/// The most that Podman takes as a secret, which is how content reaches a container.
const MAX_CONTENT_BYTES: u64 = 500_000;
const DEFAULT_MODE: u32 = 0o644;
const FILE_REMEDY: &str = "write /PATH: {source: FILE} or /PATH: {content: TEXT}";

/// Content that may be secret. It has no `Display`, and its `Debug` hides it, so it cannot reach a
/// message by accident. Whatever must cover it, such as a plan's ID, takes its digest.
#[derive(Clone, Default, PartialEq)]
pub struct Sensitive(pub Vec<u8>);

impl Debug for Sensitive {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "({} bytes)", self.0.len())
    }
}

impl Sensitive {
    /// The content, or why Podman would refuse it.
    pub fn new(bytes: Vec<u8>) -> Result<Self, &'static str> {
        Self::check_size(bytes.len() as u64)?;
        Ok(Self(bytes))
    }

    /// Why Podman would refuse this many bytes, if it would.
    pub fn check_size(bytes: u64) -> Result<(), &'static str> {
        match bytes {
            0 => Err("it is empty"),
            1..=MAX_CONTENT_BYTES => Ok(()),
            _ => Err("it is larger than 500 kB"),
        }
    }

    /// The content as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.0).into_owned()
    }
}

/// It is stored in Base64, as Podman stores a secret.
impl Serialize for Sensitive {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Sensitive {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?);
        bytes.map(Self).map_err(serde::de::Error::custom)
    }
}

/// Text that is taken exactly as it is written. No problem quotes it.
impl Setting for Option<Sensitive> {
    const SHAPE: Shape = Shape::Text;

    fn parse(node: &Node, problems: &mut Vec<Problem>) -> Self {
        let (Value::Text(text) | Value::Number(text)) = &node.value else {
            let message = format!("expected a string, found {}", node.describe());
            problems.push(Problem::new(node.at, message, "put it in quotes"));
            return None;
        };
        match Sensitive::new(text.clone().into_bytes()) {
            Ok(payload) => Some(payload),
            Err(why) => {
                let remedy = "write at least one character, and mount large data with `volumes`";
                problems.push(Problem::new(node.at, why, remedy));
                None
            }
        }
    }

    fn canonical(&self) -> Json {
        self.as_ref().map(Sensitive::text).into()
    }
}

/// Where content comes from.
#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    /// A file of the host. A relative path starts at the definition's directory.
    Path(String),
    Inline(Sensitive),
}

/// One item of `files`.
#[derive(Clone, Debug, PartialEq)]
pub struct ConfigFile {
    pub origin: Origin,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
}

/// The value of `files`, by the path in the container.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ConfigFiles(pub BTreeMap<String, ConfigFile>);

impl ConfigFiles {
    /// Whether a value is an attempt at this key. Any other `files` is somebody's own note, which
    /// the roles ignore.
    pub fn is_meant(node: &Node) -> bool {
        node.members().unwrap_or_default().iter().any(|member| {
            let parts = &member.value;
            member.key.starts_with('/') || parts.get("source").or(parts.get("content")).is_some()
        })
    }
}

impl Setting for ConfigFiles {
    const SHAPE: Shape = Shape::Files;

    fn parse(node: &Node, problems: &mut Vec<Problem>) -> Self {
        let mut files = BTreeMap::new();
        for member in node.members().unwrap_or_default() {
            if !is_file_path(&member.key) {
                let message = "this is not the plain absolute path of a file";
                let remedy = "write a path such as /etc/app.conf, without commas or `..`";
                problems.push(Problem::new(member.at, message, remedy));
            } else if let Some(file) = ConfigFile::parse(member, problems) {
                files.insert(member.key.clone(), file);
            }
        }
        Self(files)
    }

    fn canonical(&self) -> Json {
        let files = self.0.iter();
        files
            .map(|(path, file)| (path.clone(), file.canonical()))
            .collect()
    }
}

fn is_file_path(text: &str) -> bool {
    let parts = Path::new(text).components();
    let is_plain = parts.clone().all(|part| part != Component::ParentDir)
        && parts.collect::<std::path::PathBuf>().as_os_str() == text;
    is_plain
        && text.starts_with('/')
        && !text.ends_with('/')
        && !text.contains(|c: char| c == ',' || c.is_control())
}

impl ConfigFile {
    fn parse(member: &Member, problems: &mut Vec<Problem>) -> Option<Self> {
        let known = problems.len();
        let mut origins = Vec::new();
        let mut mode = None;
        let mut owner = None;
        for part in member.value.members().unwrap_or_default() {
            let value = &part.value;
            if value.is_null() {
                continue;
            }
            match part.key.as_str() {
                "source" => origins.extend(read_scalar(value, problems).map(Origin::Path)),
                "content" => origins.extend(Option::parse(value, problems).map(Origin::Inline)),
                "mode" => mode = read_mode(value, problems),
                "owner" => owner = read_owner(value, problems),
                other => problems.push(Problem::new(
                    part.at,
                    format!("unknown key `{other}`"),
                    "a file takes `source`, `content`, `mode` and `owner`",
                )),
            }
        }
        if origins.len() != 1 && problems.len() == known {
            let message = "a file needs either `source` or `content`";
            problems.push(Problem::new(member.at, message, FILE_REMEDY));
        }
        let (uid, gid) = owner.unwrap_or_default();
        Some(Self {
            origin: origins.pop()?,
            mode: mode.unwrap_or(DEFAULT_MODE),
            uid,
            gid,
        })
    }

    fn canonical(&self) -> Json {
        let mut json = json!({
            "mode": format!("{:04o}", self.mode),
            "owner": format!("{}:{}", self.uid, self.gid),
        });
        match &self.origin {
            Origin::Path(path) => json["source"] = path.as_str().into(),
            Origin::Inline(content) => json["content"] = content.text().into(),
        }
        json
    }
}

/// A number is refused: Ansible turns `0644` into 420, which would pass for another mode.
fn read_mode(node: &Node, problems: &mut Vec<Problem>) -> Option<u32> {
    if let Value::Text(text) = &node.value
        && let Ok(mode @ 0..=0o777) = u32::from_str_radix(text.trim(), 8)
    {
        return Some(mode);
    }
    let remedy = "write octal digits in quotes, such as \"0640\"";
    problems.push(Problem::new(node.at, "this is not a mode", remedy));
    None
}

fn read_owner(node: &Node, problems: &mut Vec<Problem>) -> Option<(u32, u32)> {
    let text = node.scalar().unwrap_or_default().trim();
    let (uid, gid) = text.split_once(':').unwrap_or((text, "0"));
    let owner = uid.parse().ok().zip(gid.parse().ok());
    if owner.is_none() {
        let remedy = "write the numbers that the container knows, such as \"101\" or \"101:101\"";
        problems.push(Problem::new(node.at, "this is not an owner", remedy));
    }
    owner
}
