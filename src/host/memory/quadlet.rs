//! A little of Podman's generator, and of the units that it makes: containers and networks.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;

use serde_json::json;

use super::world::World;
use crate::host::container::{Labels, UNIT_LABEL};
use crate::host::generator::{Generated, Generator, KnownKeys};
use crate::host::{Error, Result};
use crate::spec::blueprint::Blueprint;
use crate::spec::quadlet::syntax::Document;
use crate::spec::quadlet::{Command, Files, Form, merged};
use crate::spec::realm::Realm;
use crate::spec::resource::Resource;
use crate::spec::revision::Revision;

/// The generator of the node in memory. It can tell nothing of keys and flags.
pub struct MemoryGenerator(pub Rc<Realm>);

impl Generator for MemoryGenerator {
    fn generate(&self, files: &Files) -> Result<Option<Generated>> {
        Ok(Some(generate(files, &self.0)))
    }

    fn search_path(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    fn known_keys(&self) -> Option<&KnownKeys> {
        None
    }

    fn lacks_flag(&self, _: &str) -> bool {
        false
    }
}

fn generate(files: &Files, realm: &Realm) -> Generated {
    let mut generated = Generated::default();
    for file_name in files.keys() {
        let Some((stem, form)) = Form::split(file_name) else {
            continue;
        };
        let mut source = merged(file_name, files);
        let pins = files
            .iter()
            .filter(|(path, _)| path.starts_with(&format!("{file_name}.d/zz-")));
        for (_, pin) in pins {
            source
                .assignments
                .extend(Document::parse(&pin.content.text()).assignments);
        }
        match unit_text(file_name, stem, form, &source, files, realm) {
            Ok(text) => {
                let unit = form.unit(stem);
                generated.units.insert(file_name.clone(), (unit, text));
            }
            Err(error) => {
                generated.refusals.insert(file_name.clone(), error.message);
            }
        }
    }
    generated
}

fn unit_text(
    file_name: &str,
    stem: &str,
    form: Form,
    source: &Document,
    files: &Files,
    realm: &Realm,
) -> Result<String> {
    let mut text = format!("[Unit]\nSourcePath={}/{file_name}\n", realm.quadlet_dir);
    for found in &source.assignments {
        if found.section != form.section() {
            text += &format!("[{}]\n{}={}\n", found.section, found.key, found.value);
        }
    }
    if form == Form::Network {
        let subnet = source.last("Network", "Subnet").unwrap_or_default();
        let command = format!("podman network create --subnet {subnet} {stem}");
        return Ok(
            text + &format!("[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart={command}\n")
        );
    }
    let name = source.last("Container", "ContainerName").unwrap_or(stem);
    let mut command = format!("podman run --name {name}");
    for pair in source.words("Container", "Environment") {
        command += &format!(" --env {pair}");
    }
    if let Some(policy) = source.last("Container", "AutoUpdate") {
        command += &format!(" --label io.containers.autoupdate={policy}");
    }
    if let Some(network) = source.last("Container", "Network") {
        if !files.contains_key(network) {
            return Err(Error::new(format!(
                "requested Quadlet unit {network} was not found"
            )));
        }
        let stem = network.trim_end_matches(".network");
        command += &format!(" --network {stem}");
        text += &format!("[Unit]\nRequires={stem}-network.service\nAfter={stem}-network.service\n");
    }
    let image = source.last("Container", "Image").unwrap_or_default();
    let arguments = source.last("Container", "Exec").unwrap_or_default();
    Ok(text + &format!("[Service]\nExecStart={command} {image} {arguments}\n"))
}

impl World {
    /// Runs the generator, as a reload and a boot do.
    pub fn generate_units(&mut self) {
        for unit in self.units.values_mut() {
            unit.generated = None;
        }
        for (name, text) in generate(&self.quadlet_files, &self.realm)
            .units
            .into_values()
        {
            self.unit(&name).generated = Some(text);
        }
    }

    /// Runs a generated unit's command. Gives the ID of its container if that stays up.
    pub fn run_generated(
        &mut self,
        unit: &str,
        words: &[String],
        is_oneshot: bool,
    ) -> Result<Option<String>> {
        if words[1] == "network" {
            let file = json!({"kind": "network", "name": words[5], "subnet": words[4]});
            let network: Resource = serde_json::from_value(file).expect("the subnet is one");
            if !self.resources.contains_key(&network.id) {
                self.create_resource(&network, None)?;
            }
            return Ok(None);
        }
        let id = self.create_generated(unit, words)?;
        self.start_container(&id)?;
        if !is_oneshot {
            return Ok(Some(id));
        }
        // A start takes no time here, so a job ends at once.
        let code = self.containers[&id]
            .outcome
            .as_ref()
            .map_or(0, |run| run.exit_code);
        self.end_run(&id, code);
        if code != 0 {
            return Err(Error::new("the job has failed"));
        }
        Ok(None)
    }

    fn create_generated(&mut self, unit: &str, words: &[String]) -> Result<String> {
        let mut pairs = words[2..].chunks(2);
        let image_at = 2 + 2 * pairs
            .position(|pair| !pair[0].starts_with('-'))
            .unwrap_or(0);
        let image = words[image_at].trim_start_matches("sha256:");
        let command = Command::new(words.to_vec(), true, Some(&words[image_at]));
        let name = command.values(&["--name"])[0];
        let mut revision = Revision::default();
        name.clone_into(&mut revision.definition.name);
        let settings = json!({
            "image": image,
            "command": words[image_at + 1..],
            "environment": BTreeMap::from_iter(command.values(&["--env"]).iter().filter_map(|pair| pair.split_once('='))),
            "net": command.values(&["--network"]),
        });
        revision.definition.settings = serde_json::from_value(settings).expect("the file is sound");
        if let Some(holder) = self.id_of(name) {
            self.remove_container(&holder)?;
        }
        let realm = Rc::clone(&self.realm);
        let mut stored = self.build(&Blueprint::new(&revision, name, &realm))?;
        let labels = BTreeMap::from([(UNIT_LABEL.to_owned(), unit.to_owned())]);
        stored.details.container.labels = Labels::from_labels(labels);
        stored.details.created_by = words.to_vec();
        stored.removes_itself = true;
        stored.is_on_disk = true;
        let id = stored.container().id.clone();
        self.add(stored);
        Ok(id)
    }
}
