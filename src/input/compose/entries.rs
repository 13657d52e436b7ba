//! Gathers a project's containers and resources into a step.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::data_variables;
use super::images::images;
use super::names::{Named, entry_name};
use super::nodes::{Fields, all_text, list, members, set, spelled, text};
use super::project::Project;
use super::resources;
use super::service::{Surroundings, translate};
use super::texts::Texts;
use crate::compat::flavor::DAEMON_UNIT;
use crate::input::diagnostic::Diagnostics;
use crate::input::overrides::Overrides;
use crate::input::reader::interpret;
use crate::input::review::Review;
use crate::input::{Loaded, Selection, links, resources as resource_rules, rootless, rules};
use crate::spec::compose::Service;
use crate::spec::definition::Definition;
use crate::spec::fingerprint::sha256;
use crate::spec::resource::ResourceKind;
use crate::spec::settings::Findings;
use crate::spec::step::{Reading, Step};
use crate::syntax::{NOWHERE, Node};

/// One entry that is yet to be read as a definition.
struct Entry {
    tree: Node,
    /// The name of the service that it belongs to.
    owner: Option<String>,
    service: Option<Service>,
}

/// Reads the selected project.
pub fn load(selection: &Selection, overrides: &Overrides, mut diagnostics: Diagnostics) -> Loaded {
    let mut texts = Texts::default();
    let project = Project::read(selection, &mut texts);
    let given = std::path::absolute(&selection.dir).unwrap_or_default();
    let dir = given.canonicalize().unwrap_or(given.clone());
    let mut step = Step {
        config_id: project.name.clone(),
        link: (given != dir).then_some(given),
        dir,
        options: selection.options.clone(),
        ..Step::default()
    };

    data_variables::require(&selection.project.data_variables, &project, &mut texts);
    // What follows from a file that cannot be read would only mislead.
    if !texts.has_errors() {
        check_sections(&project, &mut texts);
        let services = project.services(&mut texts);
        let entries = entries(
            &Surroundings {
                project: &project,
                services: &services,
                selection,
            },
            &mut texts,
        );
        step.dormant_names = dormant_names(&project, &services)
            .into_iter()
            .filter(|it| !entries.contains_key(it))
            .collect();
        step.names = entries.keys().chain(&step.dormant_names).cloned().collect();
        if !texts.has_errors() {
            read_entries(&mut step, entries, selection, overrides, &mut texts);
        }
        let known = BTreeSet::from_iter(
            step.names
                .iter()
                .map(String::as_str)
                .chain(services.keys().copied()),
        );
        overrides.report_unused(&known, &known, &mut diagnostics);
    }
    step.reading = Reading {
        project: Some(project.reading(&selection.project)),
        ..selection.reading()
    };
    step.recalled = step
        .reading
        .project
        .iter()
        .flat_map(|it| it.variables.keys())
        .filter(|name| !selection.environment.contains_key(*name))
        .cloned()
        .collect();

    let files = texts
        .paths
        .iter()
        .cloned()
        .chain(selection.options_file.clone())
        .chain(selection.override_file.clone());
    let files = Vec::from_iter(BTreeSet::from_iter(files));
    texts.report(
        project.files.first().unwrap_or(&selection.dir),
        &mut diagnostics,
    );
    Loaded {
        steps: vec![step],
        diagnostics: diagnostics.0,
        files,
    }
}

fn check_sections(project: &Project, texts: &mut Texts) {
    let mut top = Fields::of(&project.model, texts);
    top.pass("version name include");
    for section in ["services", "networks", "volumes", "secrets", "configs"] {
        if let Some(node) = top.get(section) {
            Fields::of(node, texts);
        }
    }
    top.refuse("models", texts);
    if members(top.get("services")).is_empty() {
        texts.error(
            top.at("services"),
            "this project has no services",
            "list them under `services:`; `container-manage remove --dir` removes a project",
        );
    }
    top.finish(texts);
}

/// The entries of the services that are active, by name.
fn entries(around: &Surroundings<'_>, texts: &mut Texts) -> BTreeMap<String, Entry> {
    let Surroundings {
        project, services, ..
    } = around;
    let images = images(project, services, texts);
    let mut found = Vec::new();
    let mut used = BTreeSet::new();
    for (name, service) in services.iter().filter(|(_, it)| it.is_active) {
        let owner = Some((*name).to_owned());
        for (index, container) in service.containers.iter().enumerate() {
            let mut one = translate(around, service.member, index, texts);
            if let Some(image) = images.get(name).cloned() {
                set(&mut one.tree, "image", image.name);
                (one.service.build, one.service.local_image) = (image.build, image.local_name);
            }
            one.service
                .hidden
                .extend(filled_in(&service.member.value, project));
            name_containers_in_after(&mut one.tree, services);
            let mut earlier = container.clone();
            for (number, mut tree) in one.hooks.into_iter().enumerate() {
                let at = tree.at;
                set(&mut tree, "after", list(at, [text(at, &earlier)]));
                earlier = format!("{container}-post-start-{}", number + 1);
                let service = Service {
                    hidden: one.service.hidden.clone(),
                    ..Service::default()
                };
                found.push((
                    earlier.clone(),
                    Entry {
                        tree,
                        owner: owner.clone(),
                        service: Some(service),
                    },
                ));
            }
            used.extend(one.resources);
            found.push((
                container.clone(),
                Entry {
                    tree: one.tree,
                    owner: owner.clone(),
                    service: Some(one.service),
                },
            ));
        }
    }
    let mut entries = BTreeMap::new();
    for (kind, key) in used {
        let name = entry_name(kind, &project.real_name(&resources::section(kind), &key));
        entries.insert(
            name,
            Entry {
                tree: resources::definition(project, kind, &key, texts),
                owner: None,
                service: None,
            },
        );
    }
    for (name, entry) in found {
        let at = entry.tree.at;
        if entries.insert(name.clone(), entry).is_some() {
            texts.error(
                at,
                format!("another service's container is called {name} too"),
                "give one of them another `container_name`",
            );
        }
    }
    entries
}

/// An `after` among our own keys may call a container by its service.
fn name_containers_in_after(tree: &mut Node, services: &BTreeMap<&str, Named<'_>>) {
    let Some(after) = tree.get("after") else {
        return;
    };
    let edges = after.items().iter().flat_map(|edge| {
        match spelled(edge).and_then(|name| services.get(name)) {
            Some(service) => Vec::from_iter(service.containers.iter().map(|it| text(edge.at, it))),
            None => vec![edge.clone()],
        }
    });
    let edges = list(after.at, edges);
    set(tree, "after", edges);
}

/// The values of variables that are part of a service's commands, probe or labels. A command that is one string is
/// split after they are filled in, so the pieces of a value count too.
fn filled_in(service: &Node, project: &Project) -> Vec<String> {
    let keys = [
        "command",
        "entrypoint",
        "healthcheck",
        "post_start",
        "labels",
        "annotations",
    ];
    let shown = String::from_iter(
        keys.into_iter()
            .filter_map(|key| service.get(key))
            .map(all_text),
    );
    let mut hidden = Vec::new();
    for value in project.values_in(&shown) {
        let unquoted = value.replace(['"', '\'', '\\'], "");
        hidden.extend(
            unquoted
                .split(|c: char| c.is_whitespace() || ";&|<>".contains(c))
                .map(str::to_owned),
        );
        hidden.push(value);
    }
    hidden.dedup();
    hidden
}

/// The names that the project has under other profiles. What has them on the node is no orphan.
fn dormant_names(project: &Project, services: &BTreeMap<&str, Named<'_>>) -> Vec<String> {
    let dormant = Vec::from_iter(services.values().filter(|it| !it.is_active));
    let mut names = Vec::from_iter(dormant.iter().flat_map(|it| it.containers.clone()));
    if !dormant.is_empty() {
        for kind in [ResourceKind::Network, ResourceKind::Volume] {
            let section = resources::section(kind);
            let keys = members(project.model.get(&section))
                .iter()
                .map(|it| it.key.as_str())
                .chain(["default"]);
            names.extend(keys.map(|key| entry_name(kind, &project.real_name(&section, key))));
        }
    }
    names
}

/// Reads each entry's tree by the rules for definitions, and links those that are selected.
fn read_entries(
    step: &mut Step,
    mut entries: BTreeMap<String, Entry>,
    selection: &Selection,
    overrides: &Overrides,
    texts: &mut Texts,
) {
    let mut left_out = Vec::new();
    for (name, entry) in &mut entries {
        let names = Vec::from_iter(entry.owner.iter().chain([name]).map(String::as_str));
        let (mut definition, findings) = interpret(name, &mut entry.tree, selection, &|tree| {
            names
                .iter()
                .filter(|name| overrides.apply(name, tree))
                .count()
                > 0
        });
        if let Some(mut service) = entry.service.clone() {
            if definition.overridden_keys.iter().any(|key| key == "image") {
                (service.build, service.local_image) = (None, None);
            }
            definition.file_digest =
                sha256(serde_json::json!([definition.file_digest, service.restart]).to_string());
            definition.service = Some(Rc::new(service));
        }
        texts.add(check(&definition, &entry.tree, findings, selection));
        if entry.owner.is_none()
            || names
                .iter()
                .any(|name| selection.selects(name, name.as_ref()))
        {
            step.definitions.push(definition);
        } else {
            left_out.push(definition);
        }
    }
    if step.definitions.iter().all(|it| it.resource().is_some()) {
        texts.warn(
            NOWHERE,
            "no service is selected, so none is applied",
            "check --profile and --only",
        );
    }
    for (name, mistakes) in links::resolve(step, left_out, texts.has_errors()) {
        let mut review = Review::new(&entries[&name].tree, Findings::default());
        mistakes
            .into_iter()
            .for_each(|(key, mistake)| review.add(key, mistake));
        // These name only entries, and that is no secret.
        for problem in review.findings.errors {
            texts.error(
                problem.at,
                problem.message.replace("`after`", "`depends_on`"),
                problem.remedy,
            );
        }
    }
}

fn check(
    definition: &Definition,
    tree: &Node,
    findings: Findings,
    selection: &Selection,
) -> Findings {
    let mut review = Review::new(tree, findings);
    match definition.resource() {
        Some(resource) => resource_rules::check(resource, &mut review),
        None if definition.is_container() || definition.target().is_some() => {
            rules::check(definition, &mut review)
        }
        None => {}
    }
    if selection.realm.is_rootless() {
        rootless::check(definition, &mut review);
    }
    let is_daemons = selection.options.flavor().unit(&definition.name) == DAEMON_UNIT;
    if is_daemons
        || (definition.is_container() && rules::remedy_for_name(&definition.name).is_some())
    {
        review.error(
            "name",
            "this container's name is reserved",
            "give it another `container_name`",
        );
    }
    review.findings
}
