//! What a scenario says about itself: where it can run, what it needs, and its tier.

use std::path::PathBuf;

use super::node::{self, Node, Suite};

/// How much of the suite a run covers.
#[derive(Clone, Copy, PartialEq)]
pub enum Tier {
    /// `make test`: the scenarios that are marked quick, on the suites that they name.
    Quick,
    /// `make test-full`: every scenario, on every suite that it can run on.
    Full,
}

/// Something that a scenario cannot run without.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// A debug build, which obeys `CONTAINER_MANAGE_FAILPOINT`.
    Failpoints,
    /// A debug build of release 1.0, at the path in `PREVIOUS_BINARY`.
    PreviousRelease,
    /// A debug build of the release that brought stacks, at the path in `STACKS_BINARY`.
    StacksRelease,
    /// The library's unit tests, at the path in `UNIT_TEST_BINARY`.
    UnitTests,
    /// The directory of real definitions and Quadlet files, at the path in `CORPUS`.
    Corpus,
    /// A checkout of edpm-ansible's main branch, at the path in `EDPM_ANSIBLE`.
    Edpm,
    /// docker-compose and podman-compose, among the project's tools.
    ComposePrograms,
}

impl Need {
    /// Where that which meets this need is, or what is missing.
    pub fn program(self) -> Result<PathBuf, &'static str> {
        match self {
            Self::Failpoints => {
                if cfg!(debug_assertions) {
                    Ok(PathBuf::from(node::BUILT_BINARY))
                } else {
                    Err("only a debug build has failpoints")
                }
            }
            Self::PreviousRelease => node::path_from_env("PREVIOUS_BINARY")
                .ok_or("PREVIOUS_BINARY is not set, as it is by `make test-full`"),
            Self::StacksRelease => node::path_from_env("STACKS_BINARY")
                .ok_or("STACKS_BINARY is not set, as it is by `make test-full`"),
            Self::UnitTests => node::path_from_env("UNIT_TEST_BINARY")
                .ok_or("UNIT_TEST_BINARY is not set, as it is by `make test`"),
            Self::Corpus => node::path_from_env("CORPUS").ok_or("CORPUS is not set"),
            Self::ComposePrograms => Some(
                PathBuf::from(node::PROJECT).join("target/tools/compose"),
            )
            .filter(|it| it.exists())
            .ok_or("`packaging/install-tools compose` has not run, as it does in `make test-full`"),
            Self::Edpm => node::path_from_env("EDPM_ANSIBLE").ok_or("EDPM_ANSIBLE is not set"),
        }
    }
}

/// A test that takes a clean node. Unless it says otherwise, only the full tier runs it.
pub struct Scenario {
    module: &'static str,
    function: &'static str,
    body: fn(&Node),
    only_suite: Option<Suite>,
    quick_on_bookworm: bool,
    quick_on_trixie: bool,
    need: Option<Need>,
    /// Whether it is for root alone, although its subject is run by a user too.
    pub needs_root: bool,
}

/// Makes a [`Scenario`] of a function, named after it and its file.
macro_rules! scenario {
    ($function:ident) => {
        Scenario::new(module_path!(), stringify!($function), $function)
    };
}
pub(crate) use scenario;

impl Scenario {
    /// A scenario of the full tier, for both suites. `scenario!` calls this.
    pub const fn new(module: &'static str, function: &'static str, body: fn(&Node)) -> Self {
        Self {
            module,
            function,
            body,
            only_suite: None,
            quick_on_bookworm: false,
            quick_on_trixie: false,
            need: None,
            needs_root: false,
        }
    }

    /// Adds it to the quick tier on one suite. The full tier still runs it on both.
    pub const fn quick_on(mut self, suite: Suite) -> Self {
        match suite {
            Suite::Bookworm => self.quick_on_bookworm = true,
            _ => self.quick_on_trixie = true,
        }
        self
    }

    /// Adds it to the quick tier on both suites. This is for what differs between versions.
    pub const fn quick(self) -> Self {
        self.quick_on(Suite::Bookworm).quick_on(Suite::Trixie)
    }

    /// Says that it makes no sense on other suites.
    pub const fn only_on(mut self, suite: Suite) -> Self {
        self.only_suite = Some(suite);
        self
    }

    /// Says what it cannot run without.
    pub const fn needs(mut self, need: Need) -> Self {
        self.need = Some(need);
        self
    }

    /// Says that it makes no sense for a user.
    pub const fn root_only(mut self) -> Self {
        self.needs_root = true;
        self
    }

    /// Its name, as `subject::function`.
    pub fn name(&self) -> String {
        let subject = self.module.rsplit("::").next().unwrap();
        format!("{subject}::{}", self.function)
    }

    /// The test itself.
    pub fn body(&self) -> fn(&Node) {
        self.body
    }

    /// The chosen suites that it can run on. What is only for trixie is for later releases too, and
    /// a virtual machine is too slow for anything but its own scenarios.
    pub fn suites(&self) -> Vec<Suite> {
        let mut suites = Suite::chosen();
        suites.retain(|suite| match self.only_suite {
            Some(Suite::Trixie) => !matches!(suite, Suite::Bookworm | Suite::Machine),
            Some(only) => *suite == only,
            None => *suite != Suite::Machine,
        });
        suites
    }

    /// Whether a run of this tier includes it on this suite. The error is why not.
    pub fn can_run(&self, tier: Tier, suite: Suite) -> Result<(), &'static str> {
        let is_quick = match suite {
            Suite::Bookworm => self.quick_on_bookworm,
            _ => self.quick_on_trixie,
        };
        if tier == Tier::Quick && !is_quick {
            return Err("left to `make test-full`");
        }
        if let Some(need) = self.need {
            need.program()?;
        }
        Ok(())
    }

    /// The binary that its node gets: the one under test, unless it needs the debug build.
    pub fn binary(&self) -> PathBuf {
        if self.need == Some(Need::Failpoints) {
            PathBuf::from(node::BUILT_BINARY)
        } else {
            node::tested_binary()
        }
    }
}
