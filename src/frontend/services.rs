//! Lets an operator call a Compose project's containers by their services' names.

use std::collections::BTreeSet;
use std::path::Path;

use crate::frontend::process::Refusal;
use crate::host::real::{self, Access};
use crate::state::stacks::{StackName, Stacks};
use crate::state::{Record, State, directory};

/// The entries that these names stand for. An entry's own name comes first, unless `dir` says that the service of
/// that stack is meant. A name that is unknown is left for the command to complain of.
pub fn entries_named(
    names: &[String],
    dir: Option<&Path>,
    state: &State,
) -> Result<Vec<String>, Refusal> {
    let stacks = dir
        .map(|dir| Stacks::named(&StackName::Dir(dir.to_owned()), state))
        .transpose()?;
    let is_within = |it: &&Record| {
        stacks
            .as_ref()
            .is_none_or(|stacks| stacks.has(&it.revision))
    };
    let mut found = Vec::new();
    for name in names {
        let is_its = |it: &&Record| {
            it.definition()
                .service
                .as_ref()
                .is_some_and(|service| service.name == *name)
        };
        let replicas = Vec::from_iter(state.all_records().filter(is_within).filter(is_its));
        let own = Vec::from_iter(state.records_named(state.entry_named(name)));
        if own.iter().any(is_within) || (replicas.is_empty() && own.is_empty()) {
            found.push(name.clone());
            continue;
        }
        let dirs =
            Vec::from_iter(BTreeSet::from_iter(replicas.iter().map(|it| {
                format!("{} in {}", it.config_id(), it.revision.dir.display())
            })));
        match dirs.len() {
            0 => {
                return Err(format!(
                    "that stack has no {name}: `container-manage status` lists the names"
                )
                .into());
            }
            1 => found.extend(replicas.iter().map(|it| it.name().to_owned())),
            _ => {
                return Err(format!(
                    "{name} is a service of {}: pass --dir, or give the container's name",
                    dirs.join(" and of ")
                )
                .into());
            }
        }
    }
    Ok(found)
}

/// The same on the node. A state that cannot be read is for the command to complain of, too.
pub fn resolve(
    names: &mut Vec<String>,
    dir: Option<&Path>,
    access: &Access,
) -> Result<(), Refusal> {
    if !names.is_empty()
        && let Ok(state) = directory::load(real::open_store(access).as_ref())
    {
        *names = entries_named(names, dir, &state)?;
    }
    Ok(())
}
