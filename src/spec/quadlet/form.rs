//! The kinds of unit file, and the names that follow from a file's.

use serde::{Deserialize, Serialize};

/// The kinds of unit file, by their endings. A kind sorts before those that it may name.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Form {
    Timer,
    Path,
    Socket,
    Container,
    Kube,
    Service,
    Pod,
    Network,
    Volume,
    Image,
    Build,
    Artifact,
    Target,
    Automount,
    Mount,
    Slice,
}

impl Form {
    /// A file's name as its stem and its form, if it is a Quadlet file's.
    pub fn split(file_name: &str) -> Option<(&str, Self)> {
        Self::split_any(file_name).filter(|(_, form)| form.is_generated())
    }

    /// The same for any unit file.
    pub fn split_any(file_name: &str) -> Option<(&str, Self)> {
        let (stem, ending) = file_name.rsplit_once('.')?;
        let is_plain = !stem.is_empty() && !stem.starts_with('.') && !stem.contains('/');
        Some((stem, ending.parse().ok()?)).filter(|_| is_plain)
    }

    /// Whether Podman's generator makes its unit. systemd reads any other as it is.
    pub fn is_generated(self) -> bool {
        matches!(
            self,
            Self::Container
                | Self::Kube
                | Self::Pod
                | Self::Network
                | Self::Volume
                | Self::Image
                | Self::Build
                | Self::Artifact
        )
    }

    /// The section that has its own keys.
    pub fn section(self) -> &'static str {
        match self {
            Self::Timer => "Timer",
            Self::Path => "Path",
            Self::Socket => "Socket",
            Self::Container => "Container",
            Self::Kube => "Kube",
            Self::Service => "Service",
            Self::Pod => "Pod",
            Self::Network => "Network",
            Self::Volume => "Volume",
            Self::Image => "Image",
            Self::Build => "Build",
            Self::Artifact => "Artifact",
            Self::Target => "Target",
            Self::Automount => "Automount",
            Self::Mount => "Mount",
            Self::Slice => "Slice",
        }
    }

    /// A stem with the form, unless a file of this form gives its unit the stem alone.
    fn qualify(self, stem: &str) -> String {
        match self {
            Self::Container | Self::Kube | Self::Service => stem.to_owned(),
            _ => format!("{stem}-{self}"),
        }
    }

    /// The unit that a file with this stem gets by default.
    pub fn unit(self, stem: &str) -> String {
        if self.is_generated() {
            format!("{}.service", self.qualify(stem))
        } else {
            format!("{stem}.{self}")
        }
    }
}

/// The name of the entry that a file defines, with `_` for what a name cannot hold. A template
/// defines none.
pub fn entry_name(file_name: &str) -> Option<String> {
    let (stem, form) = Form::split_any(file_name).filter(|(stem, _)| !stem.ends_with('@'))?;
    let is_foreign = |c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c);
    Some(form.qualify(stem).replace(is_foreign, "_"))
}

/// The template of which this is an instance, such as `web@.service` for `web@a.service`.
pub fn template_of(name: &str) -> Option<String> {
    let (stem, form) = Form::split_any(name)?;
    let (prefix, instance) = stem.split_once('@')?;
    (!instance.is_empty()).then(|| format!("{prefix}@.{form}"))
}
