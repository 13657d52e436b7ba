//! Values that are one of a few fixed words.

use derive_more::Display;

use super::setting::{Scalar, Shape};

/// The word to look up for `text`.
fn normalise(text: &str) -> String {
    // Podman's `on-failure:3` is a job here like any other, whatever its count.
    if text.starts_with("on-failure:") {
        return "on-failure".to_owned();
    }
    text.to_ascii_lowercase()
}

/// Declares enums that are read from fixed words. A variant's first word is the canonical one.
macro_rules! choices {
    ($(
        $(#[$doc:meta])*
        $name:ident { $($variant:ident = $word:literal $(| $alias:literal)*),* $(,)? }
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name { $(#[display($word)] $variant),* }

        impl Scalar for $name {
            const SHAPE: Shape = Shape::Choice(&[$($word, $($alias,)*)*]);
            const WHAT: &'static str = "a value that this key takes";
            const REMEDY: &'static str = concat!("write one of:", $(" ", $word),*);

            fn read(text: &str) -> Option<Self> {
                match normalise(text).as_str() {
                    $($word $(| $alias)* => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    )*};
}

choices! {
    /// What an entry does: the `action` key.
    Verb {
        Run = "run" | "create",
        Exec = "exec",
        Restart = "restart",
        Reload = "reload",
        Flush = "flush_handlers",
    }

    /// The restart policy. `Always` makes a service, and the others a job.
    Restart {
        Always = "always" | "unless-stopped",
        Never = "never" | "no" | "none" | "false",
        OnFailure = "on-failure",
    }

    /// Whether a job or an exec runs once for each change, or on every apply.
    RunPolicy { Once = "once", Always = "always" }

    /// How many of an entry's `after` edges must be met.
    Converge { All = "all", Any = "any" }

    /// The outcome of the earlier entry that meets an `after` edge.
    When { Success = "success", Healthy = "healthy", Failure = "failure", Always = "always" }

    /// What the daemon does about an unhealthy service.
    OnUnhealthy { Report = "report", Restart = "restart" }

    /// Whether a service's new version starts after the old one has stopped, or beside it.
    Update { StopFirst = "stop-first", StartFirst = "start-first" }

    /// systemd's `KillMode=`.
    KillMode { ControlGroup = "control-group", Mixed = "mixed", Process = "process", None = "none" }

    /// Where a container's output goes.
    LogDriver { File = "k8s-file" | "json-file", Journald = "journald", None = "none" }

    /// What a file with no image defines: the `kind` key.
    ResourceKind { Network = "network", Volume = "volume", Secret = "secret" }

    /// Podman's `--cgroups`.
    CgroupsMode {
        Enabled = "enabled",
        Disabled = "disabled",
        NoConmon = "no-conmon",
        Split = "split",
    }

    /// Podman's `--systemd`.
    SystemdMode { True = "true", False = "false", Always = "always" }

    /// What becomes of the volumes that an image declares.
    ImageVolume { Anonymous = "anonymous" | "bind", Tmpfs = "tmpfs", Ignore = "ignore" }
}
