//! What a unit says. The node suite checks what systemd makes of it.

use serde_json::{Value as Json, json};

use super::render;
use crate::compat::flavor::FlavorName;
use crate::spec::definition::{Definition, HealthWait};
use crate::spec::realm::Realm;

fn service(name: &str, settings: Json) -> Definition {
    Definition {
        name: name.to_owned(),
        settings: serde_json::from_value(settings).unwrap(),
        ..Definition::default()
    }
}

/// The values of one setting, in order.
fn values(definition: &Definition, key: &str) -> Vec<String> {
    let text = render(definition, FlavorName::Tripleo.table(), &Realm::system());
    let prefix = format!("{key}=");
    let lines = text.lines().filter_map(|line| line.strip_prefix(&prefix));
    lines.map(str::to_owned).collect()
}

#[test]
fn it_waits_for_each_bind_source_but_tmp() {
    let volumes = [
        "/nas/a b%:/a",
        "/srv:/b",
        "/srv:/c",
        "/tmp/x:/d",
        "named:/e",
    ];
    let web = service("web", json!({"volumes": volumes}));
    assert_eq!(
        values(&web, "RequiresMountsFor"),
        ["\"/nas/a b%%\"", "/srv"]
    );
}

#[test]
fn only_a_service_with_a_network_waits_for_it() {
    for (net, waits) in [
        ("host", true),
        ("backend", true),
        ("", true),
        ("none", false),
        ("container:db", false),
    ] {
        let wants = values(&service("web", json!({"net": net})), "Wants");
        assert_eq!(wants == ["network-online.target"], waits, "{net}");
    }
}

#[test]
fn a_timeout_only_lengthens_a_start() {
    let timeout = |settings| values(&service("web", settings), "TimeoutStartSec");
    assert!(timeout(json!({})).is_empty());
    assert_eq!(timeout(json!({"timeout": 5})), ["90"]);
    assert_eq!(timeout(json!({"timeout": 600})), ["600"]);
    assert_eq!(timeout(json!({"timeout": 0})), ["infinity"]);

    let mut web = service("web", json!({"timeout": 100}));
    web.boot_healthy.push(HealthWait {
        name: "db".to_owned(),
        seconds: 300,
    });
    assert_eq!(values(&web, "TimeoutStartSec"), ["310"]);
}

#[test]
fn flags_override_the_waits_and_the_limits() {
    let flags = json!({
        "RequiresMountsFor": "",
        "Wants": "",
        "RestartSec": "30",
        "StartLimitBurst": "2",
    });
    let web = service(
        "web",
        json!({"volumes": ["/srv:/srv"], "systemd_exec_flags": flags}),
    );
    assert_eq!(values(&web, "RequiresMountsFor"), [""]);
    assert_eq!(values(&web, "Wants"), [""]);
    assert_eq!(values(&web, "RestartSec"), ["30"]);
    assert!(values(&web, "ExecStartPre").is_empty());
    assert!(values(&web, "StartLimitIntervalSec").is_empty());
    let text = render(&web, FlavorName::Tripleo.table(), &Realm::system());
    assert!(text.find("StartLimitBurst=2").unwrap() < text.find("[Service]").unwrap());
}

#[test]
fn no_command_names_a_container_by_what_could_be_an_id() {
    for name in ["db", "a_1"] {
        let definition = service(name, json!({"pre_stop_exec": ["sync"]}));
        for key in ["ExecStart", "ExecReload", "ExecStop", "ExecStopPost"] {
            for command in values(&definition, key) {
                assert!(command.contains(&format!("name=^{name}$$")), "{command}");
                assert!(command.split(' ').all(|word| word != name), "{command}");
            }
        }
    }
}
