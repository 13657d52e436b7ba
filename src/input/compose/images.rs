//! Which image each service runs: one of a registry, or one that is built.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::context::Context;
use super::long_form::is_remote;
use super::names::Named;
use super::nodes::{Fields, members, resolved, spelled, text};
use super::project::Project;
use super::texts::Texts;
use super::variables::fill;
use crate::spec::compose::{Build, is_short_name, on_docker_hub};
use crate::syntax::{NOWHERE, Node};

/// A service's image.
#[derive(Clone)]
pub struct Image {
    pub name: Node,
    pub build: Option<Build>,
    /// The name that it has if somebody has built or loaded it on the node.
    pub local_name: Option<String>,
}

/// The image of each active service that has one.
pub fn images<'a>(
    project: &Project,
    services: &BTreeMap<&'a str, Named<'_>>,
    texts: &mut Texts,
) -> BTreeMap<&'a str, Image> {
    let written = |service: &Named<'_>| {
        service
            .member
            .value
            .get("image")
            .and_then(spelled)
            .filter(|it| !it.is_empty())
            .map(str::to_owned)
    };
    let active = || services.iter().filter(|(_, it)| it.is_active);
    let mut images = BTreeMap::new();
    let mut built_as = BTreeMap::new();
    for (name, service) in active() {
        if let Some(node) = service.member.value.get("build").filter(|it| !it.is_null())
            && let Some(image) = built(project, name, node, written(service).is_some(), texts)
        {
            built_as.extend(written(service).map(|it| (it, image.clone())));
            images.insert(*name, image);
        }
    }
    for (name, service) in active() {
        let at = service
            .member
            .value
            .get("image")
            .map_or(service.member.at, |it| it.at);
        match written(service) {
            _ if images.contains_key(name) => {}
            // A worker often runs the image that the application builds.
            Some(image) if built_as.contains_key(&image) => {
                images.extend([(*name, built_as[&image].clone())])
            }
            Some(image) => {
                let local_name = is_short_name(&image).then(|| format!("localhost/{image}"));
                images.insert(
                    name,
                    Image {
                        name: text(at, on_docker_hub(&image)),
                        build: None,
                        local_name,
                    },
                );
            }
            None => texts.error(
                at,
                format!("{name} has neither `image` nor `build`"),
                "add one, or check that its variables are set",
            ),
        }
    }
    images
}

/// A built image is named after all that goes into it. So a change is an update like any other, and the earlier
/// image keeps its name for the way back. `None` leaves it to `image`, for a project that comes without its source.
fn built(
    project: &Project,
    service: &str,
    node: &Node,
    has_image: bool,
    texts: &mut Texts,
) -> Option<Image> {
    let mut fields = Fields::of(node, texts);
    let context = fields
        .word("context", texts)
        .map_or_else(|| project.dir.display().to_string(), str::to_owned);
    let mut build = Build {
        context,
        inline: fields.word("dockerfile_inline", texts).map(str::to_owned),
        ..Build::default()
    };
    let is_local = !is_remote(&build.context);
    let file = fields.word("dockerfile", texts);
    if is_local && build.inline.is_none() {
        let usual = ["Dockerfile", "Containerfile"]
            .into_iter()
            .find(|it| Path::new(&build.context).join(it).exists());
        build.file = Some(
            resolved(
                build.context.as_ref(),
                file.or(usual).unwrap_or("Dockerfile"),
            )
            .display()
            .to_string(),
        );
    } else {
        build.file = file.map(str::to_owned);
    }
    for argument in members(fields.get("args")) {
        let value = spelled(&argument.value)
            .map(str::to_owned)
            .or_else(|| project.scope.get(&argument.key));
        build
            .arguments
            .extend(value.map(|value| (argument.key.clone(), value)));
    }
    build.flags = flags(project, &mut fields, texts);
    fields.finish(texts);

    let path = build.file.as_ref().filter(|_| is_local).map(PathBuf::from);
    if has_image && path.as_ref().is_some_and(|it| !it.exists()) {
        return None;
    }
    texts.paths.extend(path.clone());
    // One that is missing fails the build, which is before anything stops.
    let recipe = build
        .inline
        .clone()
        .or_else(|| std::fs::read_to_string(path?).ok())
        .unwrap_or_default();
    build.short_bases = short_bases(&recipe, &build.arguments);

    let mut digest = Sha256::new();
    digest.update(serde_json::json!([recipe, build.arguments, build.flags]).to_string());
    if is_local {
        Context::new(project, &build).add_to(&mut digest);
    } else {
        digest.update(serde_json::json!([build.context, build.file]).to_string());
    }
    let words = format!("{}-{service}", project.name).to_ascii_lowercase();
    let repository =
        Vec::from_iter(words.split(['-', '_', '.']).filter(|it| !it.is_empty())).join("-");
    let name = format!(
        "localhost/{repository}:{:.16}",
        hex::encode(digest.finalize())
    );
    Some(Image {
        name: text(node.at, name),
        build: Some(build),
        local_name: None,
    })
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
    for (key, flag) in [("no_cache", "--no-cache"), ("pull", "--pull=newer")] {
        flags.extend(
            fields
                .flag(key, texts)
                .filter(|it| *it)
                .map(|_| flag.to_owned()),
        );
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
    fields.refuse(
        "additional_contexts entitlements isolation privileged ulimits",
        texts,
    );
    flags
}

/// The images that a Dockerfile starts from, or copies from, by a short name.
fn short_bases(recipe: &str, given: &BTreeMap<String, String>) -> Vec<String> {
    let mut arguments = BTreeMap::new();
    let mut stages = vec!["scratch".to_owned()];
    let mut bases = Vec::new();
    for line in recipe.lines() {
        let words = Vec::from_iter(line.split_whitespace());
        let operands = Vec::from_iter(words.iter().skip(1).filter(|it| !it.starts_with("--")));
        let base = match words.first().map(|it| it.to_ascii_uppercase()).as_deref() {
            Some("ARG") => {
                arguments.extend(
                    operands
                        .iter()
                        .filter_map(|it| it.split_once('='))
                        .map(|(name, value)| (name, value.trim_matches(['"', '\'']).to_owned())),
                );
                None
            }
            Some("FROM") => operands.first().map(|it| **it),
            Some("COPY") => words.iter().find_map(|it| it.strip_prefix("--from=")),
            _ => None,
        };
        if let Some(base) = base {
            let base = fill(
                base,
                NOWHERE,
                &|name| given.get(name).or(arguments.get(name)).cloned(),
                &mut Texts::default(),
            );
            if is_short_name(&base)
                && !stages.contains(&base.to_ascii_lowercase())
                && base.parse::<u32>().is_err()
            {
                bases.push(base);
            }
            stages.extend(
                operands
                    .get(2)
                    .filter(|_| words[0].eq_ignore_ascii_case("FROM"))
                    .map(|it| it.to_ascii_lowercase()),
            );
        }
    }
    bases
}
