//! The units that order shutdown and keep `/run/netns` mounted, under the original's names.

use std::fs;
use std::path::{Path, PathBuf};

use super::{Systemd, SystemdWriter, files};
use crate::compat::flavor::Flavor;
use crate::host::Result;

pub struct HostUnit {
    pub name: String,
    files: [(PathBuf, String); 2],
    /// The placeholder only has to run at boot; the ordering unit must be active to be stopped.
    must_run: bool,
}

pub fn for_flavor(flavor: &Flavor) -> [HostUnit; 2] {
    let unit = |name: String, text: &str, must_run| {
        let preset = format!(
            "{}-preset/91-{}.preset",
            flavor.shutdown_unit_dir,
            name.trim_end_matches(".service")
        );
        let unit_file = (
            Path::new(flavor.shutdown_unit_dir).join(&name),
            text.to_owned(),
        );
        HostUnit {
            files: [unit_file, (preset.into(), format!("enable {name}\n"))],
            name,
            must_run,
        }
    };
    [
        unit(
            flavor.shutdown_unit(),
            include_str!("../../../systemd/tripleo-container-shutdown.service"),
            true,
        ),
        unit(
            "netns-placeholder.service".to_owned(),
            include_str!("../../../systemd/netns-placeholder.service"),
            false,
        ),
    ]
}

impl HostUnit {
    fn outdated_files(&self) -> impl Iterator<Item = &(PathBuf, String)> {
        self.files
            .iter()
            .filter(|(path, text)| !fs::read_to_string(path).is_ok_and(|found| found == *text))
    }

    pub async fn is_installed(&self, systemd: &Systemd) -> Result<bool> {
        let is_enabled = files::enabling_link(&self.name).is_symlink();
        let runs = !self.must_run || !systemd.state(&self.name).await?.is_down();
        Ok(self.outdated_files().next().is_none() && is_enabled && runs)
    }

    pub async fn install(&self, systemd: &SystemdWriter<'_>) -> Result<()> {
        self.outdated_files()
            .try_for_each(|(path, text)| systemd.write(path, text))?;
        systemd.enable(&self.name).await?;
        systemd.reload().await?;
        systemd.start(&self.name).await
    }
}
