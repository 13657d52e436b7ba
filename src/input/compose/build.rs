//! The images that a project builds.
//!
//! A built image is named after all that goes into it. So a change is an update like any other, and the earlier
//! image keeps its name for the way back.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::context::Context;
use super::images::Image;
use super::long_form::is_remote;
use super::merge::unique;
use super::nodes::{Fields, members, resolved, spelled, text};
use super::project::Project;
use super::texts::Texts;
use super::variables::fill;
use crate::spec::compose::Build;
use crate::syntax::{NOWHERE, Node};

/// One service's build, before it is known which of the project's other images it starts from.
pub struct Draft {
    at: usize,
    build: Build,
    digest: Sha256,
    repository: String,
    /// What another Dockerfile would call its image.
    known_as: String,
    /// The names in its Dockerfile that `additional_contexts` gives to services.
    services: BTreeMap<String, String>,
}

impl Draft {
    /// Whether it starts from the image of this service, which may say `image`.
    pub fn needs(&self, project: &Project, service: &str, image: Option<&str>) -> bool {
        let usual_name = format!("{}-{service}", project.name);
        let mut bases = self.build.bases.values();
        self.services.values().any(|it| it == service)
            || bases.any(|it| untagged(it) == untagged(image.unwrap_or(&usual_name)))
    }

    /// `None` leaves it to `image`, for a project that comes without its source.
    pub fn read(
        project: &Project,
        service: &str,
        node: &Node,
        image: Option<String>,
        texts: &mut Texts,
    ) -> Option<Self> {
        let mut fields = Fields::of(node, texts);
        let mut build = recipe_and_arguments(project, &mut fields, texts);
        build.flags = flags(project, &mut fields, texts);
        let mut contexts = vec![build.context.clone()];
        let (mut services, mut supplied) = (BTreeMap::new(), Vec::new());
        for other in members(fields.get("additional_contexts")) {
            let source = spelled(&other.value).unwrap_or_default();
            supplied.push(&other.key);
            if let Some(service) = source.strip_prefix("service:") {
                if project
                    .model
                    .get("services")
                    .and_then(|it| it.get(service)?.get("build"))
                    .is_none()
                {
                    texts.error(
                        other.at,
                        "the project builds no such service",
                        "name one that has `build`",
                    );
                }
                services.insert(other.key.clone(), service.to_owned());
            } else {
                build
                    .flags
                    .push(format!("--build-context={}={source}", other.key));
                contexts.push(source.to_owned());
            }
        }
        fields.finish(texts);

        let path = build
            .file
            .as_ref()
            .filter(|_| !is_remote(&build.context))
            .map(PathBuf::from);
        if image.is_some() && path.as_ref().is_some_and(|it| !it.exists()) {
            return None;
        }
        texts.paths.extend(path.clone());
        // One that is missing fails the build, which is before anything stops.
        let recipe = build
            .inline
            .clone()
            .or_else(|| std::fs::read_to_string(path?).ok())
            .unwrap_or_default();
        build.bases = bases(&recipe, &build.arguments);
        // Podman looks a base up as it is written, with its variables.
        for (written, meant) in std::mem::take(&mut build.bases) {
            if let Some(service) = services.get(&meant).cloned() {
                services.insert(written, service);
            } else if !supplied.contains(&&meant) {
                build.bases.insert(written, meant);
            }
        }

        let mut digest = Sha256::new();
        digest.update(serde_json::json!([recipe, build.arguments, build.flags]).to_string());
        for context in contexts {
            if is_remote(&context) {
                digest.update(serde_json::json!([context, build.file]).to_string());
            } else {
                Context::new(
                    project,
                    PathBuf::from(&context),
                    build.file.as_ref().filter(|_| context == build.context),
                )
                .add_to(&mut digest);
            }
        }
        let usual_name = format!("{}-{service}", project.name).to_ascii_lowercase();
        let repository = Vec::from_iter(
            usual_name
                .split(['-', '_', '.'])
                .filter(|it| !it.is_empty()),
        )
        .join("-");
        Some(Self {
            at: node.at,
            build,
            digest,
            repository,
            known_as: image.unwrap_or(usual_name),
            services,
        })
    }
}

fn untagged(name: &str) -> &str {
    name.trim_end_matches(":latest")
        .trim_start_matches("localhost/")
}

/// Names each service's image. One that starts from another's comes after it, and has that one's name in its own.
pub fn name_builds(mut drafts: BTreeMap<&str, Draft>) -> BTreeMap<&str, Image> {
    let builders = BTreeMap::from_iter(
        drafts
            .iter()
            .map(|(service, it)| (untagged(&it.known_as).to_owned(), *service)),
    );
    for (service, draft) in &mut drafts {
        draft.build.bases.retain(|written, meant| {
            let builder = builders.get(untagged(meant)).filter(|it| *it != service);
            draft
                .services
                .extend(builder.map(|it| (written.clone(), (*it).to_owned())));
            builder.is_none()
        });
    }
    let mut images: BTreeMap<&str, Image> = BTreeMap::new();
    // In a cycle none is ready, and the first then fails to find its base.
    while let Some(next) = drafts
        .iter()
        .find(|(_, it)| {
            it.services
                .values()
                .all(|it| !drafts.contains_key(it.as_str()))
        })
        .or(drafts.first_key_value())
        .map(|(service, _)| *service)
        && let Some(Draft {
            at,
            mut build,
            mut digest,
            repository,
            services,
            ..
        }) = drafts.remove(next)
    {
        for (word, service) in services {
            let Some(Image {
                name,
                build: Some(mut first),
                ..
            }) = images.get(service.as_str()).cloned()
            else {
                continue;
            };
            let name = spelled(&name).unwrap_or_default().to_owned();
            digest.update(&name);
            build
                .flags
                .push(format!("--build-context={word}=docker-image://{name}"));
            let needed = std::mem::take(&mut first.prerequisites)
                .into_iter()
                .chain([(name, first)]);
            build.prerequisites = unique(
                build.prerequisites.into_iter().chain(needed),
                |(name, _)| name.clone(),
            );
        }
        let name = text(
            at,
            format!(
                "localhost/{repository}:{:.16}",
                hex::encode(digest.finalize())
            ),
        );
        images.insert(
            next,
            Image {
                name,
                build: Some(build),
                local_name: None,
            },
        );
    }
    images
}

fn recipe_and_arguments(project: &Project, fields: &mut Fields<'_>, texts: &mut Texts) -> Build {
    let context = fields
        .word("context", texts)
        .map_or_else(|| project.dir.display().to_string(), str::to_owned);
    let inline = fields.word("dockerfile_inline", texts).map(str::to_owned);
    let mut file = fields.word("dockerfile", texts).map(str::to_owned);
    if !is_remote(&context) && inline.is_none() {
        let usual = ["Dockerfile", "Containerfile"]
            .into_iter()
            .find(|it| Path::new(&context).join(it).exists());
        file = Some(
            resolved(
                context.as_ref(),
                file.as_deref().or(usual).unwrap_or("Dockerfile"),
            )
            .display()
            .to_string(),
        );
    }
    let mut arguments = BTreeMap::new();
    for argument in members(fields.get("args")) {
        let value = spelled(&argument.value)
            .map(str::to_owned)
            .or_else(|| project.scope.get(&argument.key));
        arguments.extend(value.map(|value| (argument.key.clone(), value)));
    }
    let pulls_bases = fields.flag("pull", texts) == Some(true);
    Build {
        context,
        file,
        inline,
        arguments,
        pulls_bases,
        ..Build::default()
    }
}

fn flags(project: &Project, fields: &mut Fields<'_>, texts: &mut Texts) -> Vec<String> {
    let mut flags = Vec::new();
    for (key, flag) in [
        ("target", "--target"),
        ("network", "--network"),
        ("shm_size", "--shm-size"),
    ] {
        flags.extend(
            fields
                .word(key, texts)
                .map(|value| format!("{flag}={value}")),
        );
    }
    if fields.flag("no_cache", texts) == Some(true) {
        flags.push("--no-cache".to_owned());
    }
    for (key, flag) in [
        ("tags", "--tag"),
        ("ssh", "--ssh"),
        ("extra_hosts", "--add-host"),
    ] {
        let values = fields.items(key).iter().filter_map(spelled);
        flags.extend(values.map(|value| {
            format!(
                "{flag}={}",
                if key == "extra_hosts" {
                    value.replace('=', ":")
                } else {
                    value.to_owned()
                }
            )
        }));
    }
    for label in members(fields.get("labels")) {
        flags.push(format!(
            "--label={}={}",
            label.key,
            spelled(&label.value).unwrap_or_default()
        ));
    }
    for secret in fields.items("secrets") {
        let source = spelled(secret.get("source").unwrap_or(secret)).unwrap_or_default();
        let id = secret.get("target").and_then(spelled).unwrap_or(source);
        match project
            .declared("secrets", source)
            .and_then(|it| spelled(it.get("file")?))
        {
            Some(path) => flags.push(format!("--secret=id={id},src={path}")),
            None => texts.error(
                secret.at,
                "a build's secret must be declared with a `file`",
                "give it one under `secrets` at the top",
            ),
        }
    }
    fields.note(
        "cache_from cache_to platforms provenance sbom no_cache_filter",
        "the image is built on the node, for the node",
        texts,
    );
    fields.refuse("entitlements isolation privileged ulimits", texts);
    flags
}

/// The images that a Dockerfile starts from, or copies from, each as it is written and with its variables filled in.
fn bases(recipe: &str, given: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let mut arguments = BTreeMap::new();
    let mut stages = vec!["scratch".to_owned()];
    let mut bases = BTreeMap::new();
    for line in recipe.replace("\\\n", " ").lines() {
        let (keyword, rest) = line.trim().split_once([' ', '\t']).unwrap_or_default();
        let operands = Vec::from_iter(rest.split_whitespace().filter(|it| !it.starts_with("--")));
        let filled = |text: &str, arguments: &BTreeMap<String, String>| {
            let lookup = |name: &str| given.get(name).or(arguments.get(name)).cloned();
            fill(
                text.trim_matches(['"', '\'']),
                NOWHERE,
                &lookup,
                &mut Texts::default(),
            )
        };
        let (written, stage) = match (keyword.to_ascii_uppercase().as_str(), &operands[..]) {
            ("ARG", _) => {
                for (name, value) in operands.iter().filter_map(|it| it.split_once('=')) {
                    arguments.insert(name.to_owned(), filled(value, &arguments));
                }
                continue;
            }
            ("FROM", [base]) => (*base, None),
            ("FROM", [base, word, stage]) if word.eq_ignore_ascii_case("as") => {
                (*base, Some(stage))
            }
            ("COPY", _)
                if let Some(source) = rest
                    .split_whitespace()
                    .find_map(|it| it.strip_prefix("--from=")) =>
            {
                (source, None)
            }
            _ => continue,
        };
        let meant = filled(written, &arguments);
        if !meant.is_empty()
            && !stages.contains(&meant.to_ascii_lowercase())
            && meant.parse::<u32>().is_err()
        {
            bases.insert(
                if stage.is_some() || operands.len() == 1 {
                    written.to_owned()
                } else {
                    meant.clone()
                },
                meant,
            );
        }
        stages.extend(stage.map(|it| it.to_ascii_lowercase()));
    }
    bases
}
