//! Every scenario, by subject.

use crate::harness::Node;
use crate::harness::node::{BOOKWORM, TRIXIE};

pub struct Scenario {
    pub name: String,
    pub suites: &'static [&'static str],
    pub run: fn(&Node),
}

const BOTH: &[&str] = &[BOOKWORM, TRIXIE];

/// Lists a file's scenarios. Each runs on both suites, unless it says `on` which.
macro_rules! scenarios {
    ($($name:ident $(on $suite:ident)?),* $(,)?) => {
        pub fn all() -> Vec<super::Scenario> {
            let subject = module_path!().rsplit("::").next().unwrap();
            vec![$(super::Scenario {
                name: format!("{subject}::{}", stringify!($name)),
                suites: [$(&[crate::harness::node::$suite][..],)? super::BOTH][0],
                run: $name,
            }),*]
        }
    };
}

mod adoption;
mod ansible;
mod changes;
mod daemon;
mod interruption;
mod jobs;
mod keys;
mod molecule;
mod operator;
mod ownership;
mod package;
mod pulls;
mod replacement;
mod surroundings;
mod units;
mod workflow;

/// The slowest come first, so that the run does not end on one of them.
pub fn all() -> Vec<Scenario> {
    let subjects = [
        interruption::all,
        adoption::all,
        ansible::all,
        daemon::all,
        package::all,
        units::all,
        replacement::all,
        changes::all,
        jobs::all,
        workflow::all,
        pulls::all,
        surroundings::all,
        ownership::all,
        operator::all,
        molecule::all,
        keys::all,
    ];
    subjects.into_iter().flat_map(|subject| subject()).collect()
}
