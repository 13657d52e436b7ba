//! The contract's rig on the node in memory.

use std::any::Any;
use std::path::{Path, PathBuf};

use super::support::{IMAGE, OTHER_IMAGE, Rig};
use crate::host::Host;
use crate::host::memory::{ImageSpec, Node};

/// A new node in memory.
pub struct MemoryRig(Node);

/// Closes a file when it is dropped.
struct OpenFile {
    node: Node,
    path: String,
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        self.node.set_open_for_writing(&self.path, false);
    }
}

impl MemoryRig {
    /// It has the images that a real node comes with.
    pub fn new() -> Self {
        let node = Node::default();
        node.tag(IMAGE, ImageSpec::new("1"));
        node.tag(OTHER_IMAGE, ImageSpec::new("2"));
        Self(node)
    }
}

impl Rig for MemoryRig {
    async fn host(&self) -> Host {
        self.0.host()
    }

    fn image_with_volume(&self) -> &'static str {
        let name = "localhost/contract:volume";
        self.0.tag(name, ImageSpec::new("1").with_volume("/data"));
        name
    }

    fn plant_remnant(&self, name: &str) {
        self.0.plant_remnant(name).unwrap();
    }

    fn lose_layer(&self, name: &str) {
        self.0.lose_layer(name);
    }

    fn kill(&self, name: &str) {
        self.0.podman_kill(name);
    }

    fn pause(&self, name: &str) {
        self.0.podman_pause(name);
    }

    fn has_volume(&self, name: &str) -> bool {
        self.0.volumes().contains(name)
    }

    fn plant_legacy_timer(&self, unit: &str) {
        self.0.plant_legacy_timer(unit);
    }

    fn write_file(&self, relative: &str, content: &str) -> PathBuf {
        let path = format!("/srv/{relative}");
        self.0.write_file(&path, content);
        path.into()
    }

    fn open_for_writing(&self, path: &Path) -> Box<dyn Any> {
        let path = path.display().to_string();
        self.0.set_open_for_writing(&path, true);
        let node = self.0.clone();
        Box::new(OpenFile { node, path })
    }
}
