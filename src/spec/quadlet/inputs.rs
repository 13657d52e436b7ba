//! The drop-in with which an earlier version of a container gets its config inputs as they were.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::syntax::expand;
use super::{File, Form, Quadlet, is_host_path};
use crate::spec::blueprint::with_stored_inputs;
use crate::spec::realm::Realm;
use crate::spec::values::{LongMount, Scalar, Sensitive, Volume};

impl Quadlet {
    /// The drop-in that puts `copies` in place of the mounted paths, and `env_file` in place of the
    /// host's env files. `None` if there is nothing to replace.
    pub fn inputs_drop_in(
        &self,
        copies: &BTreeMap<PathBuf, PathBuf>,
        env_file: Option<&Path>,
        realm: &Realm,
    ) -> Option<File> {
        if self.form != Form::Container || (copies.is_empty() && env_file.is_none()) {
            return None;
        }
        // An empty value takes back all the earlier ones.
        let mut text = "# Written by a rollback of container-manage, and removed by the next update.\n[Container]\nVolume=\nMount=\n".to_owned();
        let document = self.document_in(&self.files);
        for key in ["Volume", "Mount"] {
            for value in document.all("Container", key) {
                let whole = expand(value, &self.runner.unit, realm).unwrap_or_default();
                let mount = match key {
                    "Volume" => Volume::read(&whole).map(|it| it.0),
                    _ => LongMount::read(&whole).map(|it| it.mount),
                };
                let own = Vec::from_iter(mount);
                let redirected = with_stored_inputs(own.clone(), copies);
                if redirected == own {
                    text += &format!("{key}={value}\n");
                    continue;
                }
                for mount in redirected {
                    text += &format!("Volume={}\n", Volume(mount).to_string().replace('%', "%%"));
                }
            }
        }
        if let Some(copy) = env_file {
            text += "EnvironmentFile=\n";
            for path in self.command.values(&["--env-file"]) {
                let path = if is_host_path(path, realm) {
                    copy
                } else {
                    Path::new(path)
                };
                text += &format!("EnvironmentFile=\"{}\"\n", path.display());
            }
        }
        Some(File {
            content: Sensitive(text.into_bytes()),
            mode: 0o644,
        })
    }
}
