//! What the contract's tests are written with.

use std::any::Any;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value as Json, json};

use crate::host::container::{Container, ContainerState};
use crate::host::engine::Details;
use crate::host::unit::UnitState;
use crate::host::{Host, Poll};
use crate::spec::blueprint::Blueprint;
use crate::spec::definition::Definition;
use crate::spec::realm::Realm;
use crate::spec::revision::{Conventions, Revision};
use crate::spec::settings::{Findings, Settings};
use crate::spec::unit_file;
use crate::syntax::Node;

/// BusyBox, with `1` in `/version`.
pub const IMAGE: &str = "localhost/lab:1";
/// The same with `2`.
pub const OTHER_IMAGE: &str = "localhost/lab:2";

/// A node with no containers, and the things done to it that the traits cannot do.
pub trait Rig {
    /// The node as another process would see it.
    async fn host(&self) -> Host;

    /// Makes an image that has `VOLUME /data/`, and gives its name.
    fn image_with_volume(&self) -> &'static str;

    /// Leaves a name in storage alone.
    fn plant_remnant(&self, name: &str);

    /// Empties the files of a stopped container's layer.
    fn lose_layer(&self, name: &str);

    /// `podman kill`.
    fn kill(&self, name: &str);

    /// `podman pause`.
    fn pause(&self, name: &str);

    /// Whether a volume exists.
    fn has_volume(&self, name: &str) -> bool;

    /// Gives a running unit the timer with which the original ran its healthcheck.
    fn plant_legacy_timer(&self, unit: &str);

    /// Writes a file below some directory of the host, and gives its whole path.
    fn write_file(&self, relative: &str, content: &str) -> PathBuf;

    /// Keeps a file open for writing until the result is dropped.
    fn open_for_writing(&self, path: &Path) -> Box<dyn Any>;
}

/// A job that stays up and stops at once, with `keys` added.
pub fn revision(name: &str, keys: Json) -> Revision {
    let mut all = json!({
        "image": IMAGE,
        "net": "none",
        "command": ["sleep", "inf"],
        "stop_grace_period": "1s",
        "stop_signal": "SIGKILL",
    });
    for (key, value) in keys.as_object().unwrap() {
        all[key] = value.clone();
    }
    let mut findings = Findings::default();
    let settings = Settings::parse(&Node::from(&all), &mut findings);
    assert!(findings.errors.is_empty(), "{:?}", findings.errors);
    Revision {
        config_id: "contract".to_owned(),
        fingerprint: "sha256:1".to_owned(),
        definition: Definition {
            name: name.to_owned(),
            settings,
            ..Definition::default()
        },
        conventions: Conventions {
            log_path: "/var/log/contract".into(),
            ..Conventions::default()
        },
        ..Revision::default()
    }
}

/// As `revision`, for a service.
pub fn service(name: &str, mut keys: Json) -> Revision {
    keys["restart"] = "always".into();
    revision(name, keys)
}

/// The command that runs a script.
pub fn shell(script: &str) -> Vec<String> {
    ["sh", "-c", script].map(str::to_owned).to_vec()
}

/// Creates a container under its entry's name.
pub async fn create(host: &Host, revision: &Revision) -> Container {
    let blueprint = Blueprint::new(revision, revision.name(), &host.realm);
    host.engine
        .writer()
        .create(&blueprint)
        .await
        .unwrap()
        .container
}

/// Creates a container and starts it outside any unit.
pub async fn run(host: &Host, revision: &Revision) -> Container {
    let container = create(host, revision).await;
    host.engine.writer().start(&container).await.unwrap();
    container
}

/// The text of a service's unit.
pub fn unit_text(revision: &Revision) -> String {
    unit_file::render(&revision.definition, revision.flavor(), &Realm::system())
}

/// Creates a service's container, and writes, enables and starts its unit.
pub async fn deploy(host: &Host, revision: &Revision) -> Container {
    let container = create(host, revision).await;
    let init = host.init.writer();
    let unit = revision.unit();
    init.write_unit(&unit, &unit_text(revision), false)
        .await
        .unwrap();
    init.enable(&unit).await.unwrap();
    init.start_own(&unit).await.unwrap();
    container
}

/// Inspects a container that must exist.
pub async fn inspect(host: &Host, container: &Container) -> Details {
    host.engine.inspect(&container.id).await.unwrap().unwrap()
}

/// A container as the listing shows it now.
pub async fn listed(host: &Host, container: &Container) -> Container {
    let all = host.engine.containers().await.unwrap();
    all.into_iter()
        .find(|found| found.id == container.id)
        .unwrap()
}

/// Waits for a condition, and fails after a minute.
pub async fn until(what: &str, condition: impl AsyncFn() -> bool) {
    let wait = async {
        let mut poll = Poll::default();
        while !condition().await {
            poll.pause().await;
        }
    };
    let result = tokio::time::timeout(Duration::from_secs(60), wait).await;
    assert!(result.is_ok(), "it never came true that {what}");
}

/// Waits for a container to exit, and inspects it.
pub async fn exited(host: &Host, container: &Container) -> Details {
    until("it has exited", async || {
        inspect(host, container).await.container.state == ContainerState::Exited
    })
    .await;
    inspect(host, container).await
}

/// Waits for a unit to be in a state.
pub async fn until_unit_is(host: &Host, unit: &str, state: UnitState) {
    until(&format!("{unit} is {state}"), async || {
        host.init.state(unit).await.unwrap() == state
    })
    .await;
}
