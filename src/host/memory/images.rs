//! The images of the node in memory, and its registry.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::world::{ImageSpec, World};
use crate::host::engine::Image;
use crate::host::{Error, Result};
use crate::spec::names::split_tag;

/// The reference by digest under which the registry serves an image that has had this name.
pub fn source_of(name: &str, image: &ImageSpec) -> String {
    format!("{}@sha256:{}", split_tag(name).0, image.id())
}

impl World {
    /// The ID of the image that a name, a reference by digest or an ID means.
    pub fn image_id(&self, reference: &str) -> Option<&String> {
        let mut ids = self.images.keys();
        let exact = ids.find(|id| {
            *id == reference || self.sources.get(*id).is_some_and(|own| own == reference)
        });
        exact
            .or_else(|| self.tags.get(reference))
            .or_else(|| self.tags.get(&format!("{reference}:latest")))
    }

    /// The image with this ID, which must exist.
    pub fn describe_image(&self, id: &str) -> Image {
        let tags = self.tags.iter().filter(|(_, named)| *named == id);
        Image {
            id: id.to_owned(),
            names: tags.map(|(name, _)| name.clone()).collect(),
            digests: BTreeSet::from_iter(self.sources.get(id).map(|_| format!("sha256:{id}"))),
            volumes: self.images[id].volumes.clone(),
        }
    }

    /// Puts an image on the node, and points a name at it.
    pub fn tag(&mut self, reference: &str, image: ImageSpec) {
        let id = image.id();
        self.images.insert(id.clone(), Rc::new(image));
        self.tags.insert(reference.to_owned(), id);
    }

    /// Fetches an image from the registry. A reference by digest gives it no name.
    pub fn pull(&mut self, reference: &str) -> Result<()> {
        if self.is_registry_down {
            return Err(Error::new(format!(
                "cannot pull {reference}: connection refused"
            )));
        }
        let Some(image) = self.registry.get(reference).cloned() else {
            return Err(Error::new(format!(
                "cannot pull {reference}: manifest unknown"
            )));
        };
        if reference.contains('@') {
            self.sources.insert(image.id(), reference.to_owned());
            self.images.insert(image.id(), Rc::new(image));
        } else {
            self.sources
                .insert(image.id(), source_of(reference, &image));
            self.tag(reference, image);
        }
        Ok(())
    }

    /// The IDs of the images that containers use.
    pub fn used_images(&self) -> BTreeSet<String> {
        let containers = self.containers.values().chain(self.unfinished.values());
        containers
            .map(|stored| stored.container().image_id.clone())
            .collect()
    }

    /// Removes an image with its names, unless a container uses it.
    pub fn remove_image(&mut self, id: &str) -> Result<()> {
        if self.used_images().contains(id) {
            return Err(Error::new("image is in use by a container"));
        }
        self.images.remove(id);
        self.tags.retain(|_, named| named != id);
        Ok(())
    }
}
