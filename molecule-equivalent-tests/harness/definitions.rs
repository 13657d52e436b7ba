//! Definitions for the lab's image, and their files in `/lab/steps`.
//!
//! The image is busybox. `localhost/lab:1` and `localhost/lab:2` differ only in `/version`.

use serde_json::{Value as Json, json};

use super::node::Node;

/// `base`, with the keys of `more` added or replaced.
pub fn merged(mut base: Json, more: Json) -> Json {
    for (key, value) in more.as_object().unwrap() {
        base[key] = value.clone();
    }
    base
}

/// A service that runs `script`, and then stays up until it is asked to stop. It shares `/lab`.
pub fn service(script: &str, more: Json) -> Json {
    let script = format!("trap 'exit 0' TERM\n{script}\nwhile true; do sleep 3600 & wait; done");
    let base = json!({
        "image": "localhost/lab:1",
        "command": ["sh", "-c", script],
        "net": "host",
        "restart": "always",
        "volumes": ["/lab:/lab"],
    });
    merged(base, more)
}

/// An idle service on image 1 or 2.
pub fn version(number: u32, more: Json) -> Json {
    let image = json!({"image": format!("localhost/lab:{number}")});
    service("", merged(image, more))
}

/// A service on image N whose health gate the scenario decides. It is starting until
/// `/lab/readyN` exists, and crashes once `/lab/crashN` does.
pub fn gated(number: u32) -> Json {
    let script = format!(
        "until [ -e /lab/crash{number} ]; do sleep 0.1; done
         exit 1"
    );
    let probe = format!("test -e /lab/ready{number}");
    let more = json!({
        "image": format!("localhost/lab:{number}"),
        "healthcheck": {"test": probe, "start_period": "1h"},
        "timeout": 100,
    });
    service(&script, more)
}

/// A job that runs `script`, and that `apply` waits for. It shares `/lab`.
pub fn job(script: &str, more: Json) -> Json {
    let base = json!({
        "image": "localhost/lab:1",
        "command": ["sh", "-c", script],
        "net": "host",
        "detach": false,
        "volumes": ["/lab:/lab"],
    });
    merged(base, more)
}

/// The Quadlet file of an idle service that shares `/lab`. `more` goes on in `[Container]`.
pub fn quadlet(name: &str, more: &str) -> String {
    assert_is_no_id(name);
    format!(
        "[Service]\nRestart=always\n[Install]\nWantedBy=default.target\n\
         [Container]\nContainerName={name}\nImage=localhost/lab:1\nNetwork=host\n\
         Volume=/lab:/lab\nExec=sh -c \"trap 'exit 0' TERM; sleep inf & wait\"\n{more}\n"
    )
}

impl Node {
    /// Writes a file in the first step, which is one of Quadlet files.
    pub fn define_quadlet(&self, path: &str, text: &str) {
        self.enable_quadlet();
        self.write(&format!("steps/step_1/{path}"), text);
    }

    /// Writes a definition. `name` may start with a step, as in `step_2/dbms`, or is in `step_1`.
    #[track_caller]
    pub fn define(&self, name: &str, definition: Json) {
        assert_is_no_id(name.rsplit('/').next().unwrap());
        self.define_id_like(name, definition);
    }

    /// The same, for a scenario about names that Podman could take for the start of an ID.
    pub fn define_id_like(&self, name: &str, definition: Json) {
        self.write(&file_of(name), &definition.to_string());
    }

    /// Deletes a definition.
    pub fn undefine(&self, name: &str) {
        std::fs::remove_file(self.path(&file_of(name))).unwrap();
    }
}

/// While no container has such a name, `podman` takes it for the start of an ID. So a script that
/// asks for `db` now and then finds another container.
#[track_caller]
fn assert_is_no_id(name: &str) {
    assert!(
        name.chars().any(|c| !c.is_ascii_hexdigit() && c != '_'),
        "`{name}` could be the start of an ID: give it a letter after f"
    );
}

/// A definition's file, relative to `/lab`.
fn file_of(name: &str) -> String {
    if name.contains('/') {
        format!("steps/{name}.json")
    } else {
        format!("steps/step_1/{name}.json")
    }
}
