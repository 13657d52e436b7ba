//! Which image each service runs: one of a registry, or one that is built.

use std::collections::BTreeMap;

use super::build::{Draft, name_builds};
use super::names::Named;
use super::nodes::{spelled, text};
use super::project::Project;
use super::texts::Texts;
use crate::spec::compose::{Build, is_short_name, on_docker_hub};
use crate::syntax::Node;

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
    // A base image often has a profile of its own, so that it never runs.
    let mut drafts: BTreeMap<&str, Draft> = BTreeMap::new();
    let mut unread = Vec::from_iter(services.iter().filter_map(|(name, it)| {
        Some((
            *name,
            it,
            it.member.value.get("build").filter(|it| !it.is_null())?,
        ))
    }));
    while let Some(next) = unread.iter().position(|(name, it, _)| {
        it.is_active
            || drafts
                .values()
                .any(|draft| draft.needs(project, name, written(it).as_deref()))
    }) {
        let (name, service, node) = unread.remove(next);
        drafts
            .extend(Draft::read(project, name, node, written(service), texts).map(|it| (name, it)));
    }
    let mut images = name_builds(drafts);
    let built_as = BTreeMap::from_iter(
        active().filter_map(|(name, service)| Some((written(service)?, images.get(name)?.clone()))),
    );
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
