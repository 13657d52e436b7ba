//! The units that order shutdown and keep `/run/netns` mounted, under the original's names.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::flavor::Flavor;

const SHUTDOWN: &str = include_str!("../../systemd/tripleo-container-shutdown.service");
const PLACEHOLDER: &str = include_str!("../../systemd/netns-placeholder.service");

/// A unit that serves the whole node, and not one container.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HostUnit {
    pub name: String,
    /// The path and the text of its unit file, and then of its preset.
    pub files: [(PathBuf, String); 2],
    /// The placeholder only has to run at boot. The ordering unit must be active to be stopped.
    pub must_run: bool,
}

/// The unit that orders shutdown, and the one that keeps `/run/netns` mounted.
pub fn for_flavor(flavor: &Flavor) -> [HostUnit; 2] {
    let shutdown = flavor.shutdown_unit();
    let placeholder = "netns-placeholder.service";
    [
        HostUnit {
            files: files(flavor, &shutdown, SHUTDOWN),
            name: shutdown,
            must_run: true,
        },
        HostUnit {
            files: files(flavor, placeholder, PLACEHOLDER),
            name: placeholder.to_owned(),
            must_run: false,
        },
    ]
}

fn files(flavor: &Flavor, name: &str, text: &str) -> [(PathBuf, String); 2] {
    let dir = flavor.shutdown_unit_dir;
    let stem = name.trim_end_matches(".service");
    let preset = format!("{dir}-preset/91-{stem}.preset");
    [
        (Path::new(dir).join(name), text.to_owned()),
        (preset.into(), format!("enable {name}\n")),
    ]
}
