//! A container's volumes, secrets and configs.

use std::path::Path;

use super::Translator;
use crate::input::compose::merge::unique;
use crate::input::compose::names::is_external;
use crate::input::compose::nodes::{Fields, map, set, spelled, text, word};
use crate::spec::resource::ResourceKind;
use crate::spec::values::{Sensitive, is_mount_option};
use crate::syntax::{Node, Value};

const MOST_FILES: usize = 1000;
const MOST_BYTES: u64 = 8 << 20;
const DOCKER_SOCKETS: [&str; 2] = ["/var/run/docker.sock", "/run/docker.sock"];

impl Translator<'_> {
    pub(super) fn mounts(&mut self) {
        let target = |it: &&Node| {
            it.get("target")
                .and_then(spelled)
                .unwrap_or_default()
                .trim_end_matches('/')
                .to_owned()
        };
        for volume in unique(self.fields.items("volumes"), target) {
            if spelled(volume).is_some() {
                self.texts.error(
                    volume.at,
                    "this is not a volume",
                    "write SOURCE:TARGET or SOURCE:TARGET:ro, and check that its variables are set",
                );
            } else {
                self.volume(volume);
            }
        }
        for source in self.fields.items("volumes_from") {
            let written = word(source, self.texts).unwrap_or_default();
            let from = written
                .strip_prefix("container:")
                .map(str::to_owned)
                .unwrap_or_else(|| {
                    let (service, mode) =
                        written.split_at(written.find(':').unwrap_or(written.len()));
                    self.partner(service, source.at) + mode
                });
            self.push("volumes_from", text(source.at, from));
        }
        for (section, dir) in [("secrets", "/run/secrets"), ("configs", "/")] {
            let place = |it: &&Node| {
                Path::new(dir)
                    .join(
                        it.get("target")
                            .or(it.get("source"))
                            .and_then(spelled)
                            .unwrap_or_default(),
                    )
                    .display()
                    .to_string()
            };
            for item in unique(self.fields.items(section), place) {
                self.deliver(section, item, &place(&item));
            }
        }
    }

    fn volume(&mut self, node: &Node) {
        let at = node.at;
        let mut fields = Fields::of(node, self.texts);
        let [kind, source, target] = ["type", "source", "target"]
            .map(|key| fields.word(key, self.texts).unwrap_or_default());
        let mut options = Vec::from_iter(
            fields
                .flag("read_only", self.texts)
                .filter(|it| *it)
                .map(|_| "ro".to_owned()),
        );
        let nothing = Node::unplaced(Value::Null);
        let [mut bind, mut volume, mut tmpfs] = ["bind", "volume", "tmpfs"]
            .map(|key| Fields::of(fields.get(key).unwrap_or(&nothing), self.texts));
        let written = ["selinux", "propagation"].map(|key| bind.word(key, self.texts));
        for option in written.into_iter().flatten().flat_map(|it| it.split(',')) {
            if is_mount_option(option) {
                options.push(option.to_owned());
            } else {
                self.texts.warn(
                    at,
                    "this has an option that mounts do not have, and that has no effect",
                    "put a comma between two options, as in ro,z",
                );
            }
        }
        options.extend(
            volume
                .flag("nocopy", self.texts)
                .filter(|it| *it)
                .map(|_| "nocopy".to_owned()),
        );
        options.extend(
            tmpfs
                .word("size", self.texts)
                .map(|size| format!("size={}", size.to_ascii_lowercase().trim_end_matches('b'))),
        );
        options.extend(
            tmpfs
                .get("mode")
                .and_then(mode)
                .map(|mode| format!("mode={mode:o}")),
        );
        let is_made = bind.flag("create_host_path", self.texts) != Some(false);
        bind.refuse("recursive", self.texts);
        volume.refuse("subpath labels", self.texts);
        fields.refuse("image", self.texts);
        // It is for Docker Desktop.
        fields.pass("consistency");
        [fields, bind, volume, tmpfs]
            .into_iter()
            .for_each(|it| it.finish(self.texts));

        let project = self.around.project;
        let target = format!("/{}", target.trim_start_matches('/'));
        let source = match kind {
            "tmpfs" => {
                return self.push("tmpfs", text(at, format!("{target}:{}", options.join(","))));
            }
            "volume" if source.is_empty() => return self.push("volumes", text(at, target)),
            "volume" if project.declared("volumes", source).is_none() => {
                return self.texts.error(
                    at,
                    "this volume is not declared",
                    "list it under `volumes` at the top of the file, or start a path with ./",
                );
            }
            "volume" => {
                self.out
                    .resources
                    .insert((ResourceKind::Volume, source.to_owned()));
                project.real_name("volumes", source)
            }
            "bind" if DOCKER_SOCKETS.contains(&source) => {
                self.push("depends_on", text(at, "podman.socket"));
                self.around.selection.realm.podman_socket.clone()
            }
            "bind" => {
                self.out
                    .service
                    .made_paths
                    .extend(is_made.then(|| source.to_owned()));
                if options.iter().any(|it| it == "ro") && self.is_config_input(Path::new(source)) {
                    self.push("watch", text(at, source));
                }
                source.to_owned()
            }
            _ => {
                return self.texts.error(
                    at,
                    "this type of mount is not supported",
                    "write `type:` with bind, volume or tmpfs",
                );
            }
        };
        self.push(
            "volumes",
            text(at, format!("{source}:{target}:{}", options.join(","))),
        );
    }

    /// Whether a path that this service only reads is configuration. The project's directory itself holds the Compose
    /// file, whose every edit would restart the service.
    fn is_config_input(&self, path: &Path) -> bool {
        let project = self.around.project;
        let is_written = |written: &Path| written.starts_with(path) || path.starts_with(written);
        path.starts_with(&project.dir)
            && path != project.dir
            && !project.written_paths().any(is_written)
            && is_small_tree(path)
    }

    /// Puts a secret or a config at its place in the container.
    fn deliver(&mut self, section: &str, node: &Node, place: &str) {
        let (at, project) = (node.at, self.around.project);
        let mut fields = Fields::of(node, self.texts);
        let key = fields.word("source", self.texts).unwrap_or_default();
        let [uid, gid] = ["uid", "gid"].map(|key| fields.word(key, self.texts).unwrap_or("0"));
        let own_mode = fields.get("mode").and_then(mode);
        fields.pass("target");
        fields.finish(self.texts);

        let Some(declared) = project.declared(section, key) else {
            return self.texts.error(
                at,
                "this is not declared",
                format!("list it under `{section}` at the top of the file"),
            );
        };
        let mut fields = Fields::of(declared, self.texts);
        let [file, variable, content] =
            ["file", "environment", "content"].map(|key| fields.word(key, self.texts));
        fields.pass("name external labels");
        fields.refuse("driver driver_opts template_driver", self.texts);
        fields.finish(self.texts);

        let mut mode = own_mode.unwrap_or(0o444);
        let origin = if is_external(declared) {
            let name = project.real_name(section, key);
            return self.push(
                "secrets",
                text(
                    at,
                    format!("{name},target={place},uid={uid},gid={gid},mode={mode:04o}"),
                ),
            );
        } else if let Some(path) = file {
            let found = Path::new(path)
                .metadata()
                .ok()
                .filter(|it| it.is_file() && Sensitive::check_size(it.len()).is_ok());
            let Some(found) = found else {
                self.push("watch", text(at, path));
                return self.push("volumes", text(at, format!("{path}:{place}:ro")));
            };
            // Compose mounts the file itself, so a script stays one.
            if own_mode.is_none() && std::os::unix::fs::MetadataExt::mode(&found) & 0o100 != 0 {
                mode = 0o555;
            }
            ("source", text(at, path))
        } else if let Some(value) = content
            .map(str::to_owned)
            .or_else(|| project.scope.get(variable?))
        {
            self.out
                .service
                .hidden
                .extend(variable.map(|_| value.clone()));
            ("content", text(declared.at, value))
        } else if let Some(name) = variable {
            // docker-compose reads such a project too, and only refuses to start it.
            self.out.service.unset_variables.push(name.to_owned());
            return self.texts.warn(
                declared.at,
                format!("the variable {name} is not set, so `apply` will refuse"),
                "set it in .env, or in the environment",
            );
        } else {
            return self.texts.error(
                declared.at,
                "this has no value",
                "give it `file`, `environment` or `content`",
            );
        };
        let mut files = self
            .out
            .tree
            .get("files")
            .cloned()
            .unwrap_or(map::<&str>(at, []));
        set(
            &mut files,
            place,
            map(
                at,
                [
                    origin,
                    ("mode", text(at, format!("{mode:04o}"))),
                    ("owner", text(at, format!("{uid}:{gid}"))),
                ],
            ),
        );
        self.set("files", files);
    }
}

/// YAML has made a number of `0440`. In quotes it is octal all the same.
fn mode(node: &Node) -> Option<u32> {
    match &node.value {
        Value::Number(decimal) => decimal.parse().ok(),
        _ => u32::from_str_radix(spelled(node)?.trim_start_matches("0o"), 8).ok(),
    }
}

/// Whether there are files at a path, and few enough for a copy of them to be kept.
fn is_small_tree(path: &Path) -> bool {
    let (mut files, mut bytes) = (0, 0);
    let mut pending = vec![path.to_owned()];
    for _ in 0..=MOST_FILES {
        let Some(path) = pending.pop() else {
            return files > 0 && bytes <= MOST_BYTES;
        };
        match path.metadata() {
            Ok(found) if found.is_dir() => pending.extend(
                path.read_dir()
                    .into_iter()
                    .flatten()
                    .flatten()
                    .take(MOST_FILES)
                    .map(|it| it.path()),
            ),
            Ok(found) if found.is_file() => (files, bytes) = (files + 1, bytes + found.len()),
            _ => {}
        }
    }
    false
}
