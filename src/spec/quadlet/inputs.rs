//! The drop-in with which an earlier version of a unit gets its config inputs as they were.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::paths::{self, Use};
use super::syntax::Document;
use super::{File, Form, Quadlet};
use crate::spec::blueprint::with_stored_inputs;
use crate::spec::realm::Realm;
use crate::spec::values::{LongMount, Scalar, Volume};

impl Quadlet {
    /// The drop-in that puts `copies` in place of the host's paths, and `env_file` in place of the
    /// host's env files. `None` if there is nothing to replace.
    pub fn inputs_drop_in(
        &self,
        copies: &BTreeMap<PathBuf, PathBuf>,
        env_file: Option<&Path>,
        realm: &Realm,
    ) -> Option<File> {
        if copies.is_empty() && env_file.is_none() {
            return None;
        }
        let (document, other_flags) = self.with_plain_paths();
        let section = self.form.section();
        let mut text =
            "# Written by a rollback of container-manage, and removed by the next update.\n"
                .to_owned();
        if let Some(flags) = other_flags {
            text += &format!("[{section}]\nPodmanArgs=\nPodmanArgs={flags}\n");
        }
        for found in &document.assignments {
            let mut is_entered = false;
            let value = paths::respell(found, &document, self.form, &mut |path, usage| {
                let path = self.resolve(path, realm)?;
                // The working directory may hold data, and must not follow a YAML to its copy.
                is_entered = usage == Use::Enters;
                is_entered.then_some(path)
            });
            if let Some(value) = value.filter(|_| is_entered) {
                text += &format!("[{section}]\n{}={value}\n", found.key);
            }
        }
        let copy_of = |path: &str| copies.get(Path::new(path)).map(PathBuf::as_path);
        text += &self.redirected_unit_variables(&document, copies, realm);
        for key in ["LoadCredential", "LoadCredentialEncrypted"] {
            text += &self.redirected(&document, "Service", key, &copy_of, realm);
        }
        for key in ["Yaml", "ConfigMap"] {
            text += &self.redirected(&document, section, key, &copy_of, realm);
        }
        let stand_in = |path: &str| env_file.filter(|_| self.is_host_path(path, realm));
        if self.form == Form::Container {
            text += &self.redirected(&document, section, "EnvironmentFile", &stand_in, realm);
        }
        text += &self.redirected_mounts(&document, copies, realm);
        Some(File::of_text(text))
    }

    /// Its files as one, with each path of the host spelt out under its own key. If some have come from
    /// `PodmanArgs=`, the second value is the rest of that.
    fn with_plain_paths(&self) -> (Document, Option<String>) {
        let mut document = self.document_in(&self.files);
        let section = self.form.section();
        for found in document
            .assignments
            .iter_mut()
            .filter(|it| it.section == section)
        {
            found.value = self.with_variables(&found.value);
        }
        let quoted = |word: &str| {
            format!(
                "\"{}\"",
                word.replace('\\', r"\\")
                    .replace('"', "\\\"")
                    .replace('\n', r"\n")
            )
        };
        let (mut rest, mut moved) = (Vec::new(), String::new());
        let mut words = document.words(section, "PodmanArgs").into_iter().peekable();
        while let Some(word) = words.next() {
            let (flag, attached) = word
                .split_once('=')
                .map_or((word.as_str(), None), |(flag, value)| (flag, Some(value)));
            let value = attached
                .or(words.peek().map(String::as_str))
                .unwrap_or_default();
            // A relative path, or a volume's name, would mean something else under the key.
            let is_absolute =
                !paths::is_relative(value) || value.contains("source=/") || value.contains("src=/");
            match paths::key_of_flag(flag).filter(|_| is_absolute) {
                Some(key) => {
                    let value = if key == "Volume" {
                        value.to_owned()
                    } else {
                        quoted(value)
                    };
                    moved += &format!("{key}={value}\n");
                    words.next_if(|_| attached.is_none());
                }
                None => rest.push(quoted(&word)),
            }
        }
        document
            .assignments
            .extend(Document::parse(&format!("[{section}]\n{moved}")).assignments);
        (document, (!moved.is_empty()).then(|| rest.join(" ")))
    }

    /// All the values of a key again, with other paths. An empty value takes back the earlier ones.
    fn redirected<'a>(
        &self,
        document: &Document,
        section: &str,
        key: &str,
        other: &dyn Fn(&str) -> Option<&'a Path>,
        realm: &Realm,
    ) -> String {
        let mut text = String::new();
        for found in document
            .assignments
            .iter()
            .filter(|it| it.section == section && it.key == key)
        {
            let mut place =
                |path: &str, _| Some(other(&self.resolve(path, realm)?)?.display().to_string());
            let value = paths::respell(found, document, self.form, &mut place);
            text += &format!("{key}={}\n", value.as_ref().unwrap_or(&found.value));
        }
        if text.is_empty() {
            text
        } else {
            format!("[{section}]\n{key}=\n{text}")
        }
    }

    /// A pattern that is among `copies` gives way to the files that it stood for, which are all among them too.
    fn redirected_unit_variables(
        &self,
        document: &Document,
        copies: &BTreeMap<PathBuf, PathBuf>,
        realm: &Realm,
    ) -> String {
        let mut text = String::new();
        for value in document.all("Service", "EnvironmentFile") {
            let written = value.trim_start_matches('-');
            let path = self.resolve(written, realm);
            let Some(path) = path.filter(|it| copies.contains_key(Path::new(it))) else {
                text += &format!("EnvironmentFile={value}\n");
                continue;
            };
            for (original, copy) in copies {
                let is_meant = if paths::is_pattern(&path) {
                    paths::matches(&path, original)
                } else {
                    *original == Path::new(&path)
                };
                if is_meant {
                    text += &format!(
                        "EnvironmentFile={}\n",
                        value.replacen(written, &copy.to_string_lossy(), 1)
                    );
                }
            }
        }
        if text.is_empty() {
            text
        } else {
            format!("[Service]\nEnvironmentFile=\n{text}")
        }
    }

    fn redirected_mounts(
        &self,
        document: &Document,
        copies: &BTreeMap<PathBuf, PathBuf>,
        realm: &Realm,
    ) -> String {
        let section = self.form.section();
        let (mut resets, mut text) = (String::new(), String::new());
        for found in &document.assignments {
            let key = found.key.as_str();
            if found.section != section
                || !["Volume", "Mount"].contains(&key)
                || !document.all(section, key).contains(&found.value.as_str())
            {
                continue;
            }
            resets += &format!("{key}=\n");
            let whole = paths::respell(found, document, self.form, &mut |path, _| {
                self.resolve(path, realm)
            });
            let own = Vec::from_iter(whole.and_then(|whole| match key {
                "Volume" => Volume::read(&whole).map(|it| it.0),
                _ => LongMount::read(&whole).map(|it| it.mount),
            }));
            let redirected = with_stored_inputs(own.clone(), copies);
            if redirected == own {
                text += &format!("{key}={}\n", found.value);
                continue;
            }
            for mount in redirected {
                text += &format!("Volume={}\n", Volume(mount).to_string().replace('%', "%%"));
            }
        }
        format!("[{section}]\n{resets}{text}")
    }
}
