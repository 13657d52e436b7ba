//! The example stack, on real MariaDB, PHP and nginx.

use crate::harness::load::install_stand_ins;
use crate::harness::node::{PLAYBOOK, PROJECT};
use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(the_example_keeps_its_data_through_everything),
    scenario!(the_example_deploys_from_inventory_variables).root_only(),
    scenario!(a_checked_config_is_reloaded_and_no_request_is_lost).root_only(),
    scenario!(the_tour_in_the_readme_works)
        .root_only()
        .only_on(Trixie),
];

pub const EVERYTHING: &str = "app:create backend:create backup:create db-backups:create db-data:create \
    db-password:create db:create frontend:create migrate:run proxy:create";

/// Gives the node the images, and a copy of the example in `/lab/stack`.
pub fn prepare(node: &Node) {
    node.never_reuse();
    install_stand_ins(node);
    node.sh("cp -r /project/config-examples/stack stack");
}

/// The page counts its visits in the database.
#[track_caller]
pub fn assert_visit(node: &Node, number: u32) {
    let page = node.sh("await 'curl -fsS --max-time 30 http://127.0.0.1:8080 -o page'; cat page");
    assert_eq!(page, format!("Visit {number}"));
}

fn the_example_keeps_its_data_through_everything(node: &Node) {
    prepare(node);
    node.run("apply stack").is(0, EVERYTHING);
    assert_visit(node, 1);
    node.run("apply stack").is(0, "");
    node.sh("await 'journalctl -u container-db | grep \"ready for connections\"'");

    node.run("stop --dir stack")
        .is(0, "app:stop backup:stop db:stop proxy:stop");
    node.sh("podman system prune --force; fails podman network exists backend");
    node.run("apply stack").is(0, "app:create backend:create backup:create db:create frontend:create migrate:run proxy:create");
    assert_visit(node, 2);

    node.write(
        "stack/db-password.yml",
        "kind: secret\nvalue: CANARY it's \\ new\n",
    );
    let rotated = node.run("apply stack --diff").is(
        0,
        "app:replace backup:create db-password:replace db:replace migrate:run",
    );
    assert_lacks(&rotated.json, "CANARY");
    assert_visit(node, 3);
    node.sh(
        "fails podman exec db mariadb --host 127.0.0.1 --user app --password=change-me -e ''
             fails grep -r CANARY $UNITS $STATE/history.jsonl",
    );

    node.sh("sed -i s/listen/lisen/ stack/files/nginx.conf");
    let broken = node.run("apply stack").is(1, "proxy:replace:rolled_back");
    assert_contains(&broken.entry("proxy")["output"], "lisen");
    assert_visit(node, 4);

    node.reboot();
    assert_visit(node, 5);
    node.sh("sed -i s/lisen/listen/ stack/files/nginx.conf");
    node.run("apply stack").is(0, "");
    node.run("start backup").is(0, "backup:run");
    node.sh("grep 'INSERT INTO' $STORAGE/volumes/db-backups/_data/*day.sql");
    assert_eq!(node.run("status stack").code, 0);

    node.sh("echo 'options: {mtu: 1400}' >>stack/backend.yml");
    node.run("apply stack")
        .is(0, "app:replace backend:replace db:replace proxy:replace");
    assert_visit(node, 6);

    assert_eq!(node.run("remove --dir stack").code, 0);
    let left = node.sh("podman ps -aq; podman secret ls -q; podman network ls -q
                        find $UNITS -name 'container-*'; podman volume ls -q | sort");
    assert_eq!(left, "podman\ndb-backups\ndb-data");
    assert_eq!(node.run("apply stack").code, 0);
    assert_visit(node, 7);
}

/// Prints the example as variables, with each file's content in place of its source.
const AS_VARIABLES: &str = r#"
import json, pathlib, yaml
root = pathlib.Path("stack")
stack = {path.stem: yaml.safe_load(path.read_text()) for path in root.glob("[a-z]*.yml")}
for definition in stack.values():
    for file in definition.get("files", {}).values():
        file["content"] = (root / file.pop("source")).read_text()
stack["db-password"]["value"] = "{{ db_password }}"
print(json.dumps({"stack": stack}))
"#;

const PLAY: &str = r#"
- hosts: all
  gather_facts: false
  tasks:
    - container_manage.podman.container_manage:
        config_id: stack
        flavor: plain
        containers: "{{ stack }}"
"#;

fn the_example_deploys_from_inventory_variables(node: &Node) {
    prepare(node);
    node.write("variables.py", AS_VARIABLES);
    node.write("play.yml", PLAY);
    node.sh("mkdir group_vars; python3 variables.py >group_vars/all.json; rm -r stack");
    let play = |password: &str, flags: &str| {
        let output = node.sh(&format!(
            "{PLAYBOOK} ours play.yml -vv --diff -e db_password=CANARY-{password} {flags}"
        ));
        assert_lacks(&output, "CANARY");
        assert_lacks(&output, "WARNING");
        output
    };
    let changes = |output: &str| {
        let mut headers: Vec<&str> = output
            .lines()
            .filter(|line| line.starts_with("+++ "))
            .collect();
        headers.sort_unstable();
        headers.join("\n")
    };

    let planned = play("first", "--check");
    assert_eq!(
        changes(&planned).lines().count(),
        EVERYTHING.split(' ').count()
    );
    node.sh("test -z \"$(podman ps -aq; podman volume ls -q)\"; test ! -e $STATE");
    assert_eq!(changes(&play("first", "")), changes(&planned));
    assert_visit(node, 1);
    assert_contains(play("first", ""), "changed=0");

    let planned = play("second", "--check");
    assert_contains(&planned, "+value: *** (new value)");
    assert_eq!(changes(&play("second", "")), changes(&planned));
    assert_visit(node, 2);

    node.sh("jq 'del(.stack.proxy, .stack.frontend)' group_vars/all.json >less; mv less group_vars/all.json");
    play("second", "");
    node.sh("fails podman container exists proxy; fails podman network exists frontend");
}

/// The files come from the manual itself.
fn a_checked_config_is_reloaded_and_no_request_is_lost(node: &Node) {
    prepare(node);
    let manual = std::fs::read_to_string(format!("{PROJECT}/docs/secrets-and-config.md")).unwrap();
    let (_, section) = manual.split_once("## Reload").unwrap();
    for block in section
        .split("\n## ")
        .next()
        .unwrap()
        .split("```yaml\n# ")
        .skip(1)
    {
        let (name, rest) = block.split_once('\n').unwrap();
        node.write(name, rest.split("```").next().unwrap());
    }
    assert_eq!(node.run("apply stack").code, 0);
    assert_visit(node, 1);
    let before = node.identity("proxy");
    node.sh("(until [ -e done ]; do curl -so /dev/null -w '%{http_code}\\n' http://127.0.0.1:8080 || true; done >codes
              touch ended) >/dev/null 2>&1 &
             await test -s codes
             sed -i 's/listen 80;/& add_header Edition second;/' stack/files/nginx.conf");
    node.run("apply stack")
        .is(0, "proxy-config:run reload-proxy:reload");
    node.sh("await 'curl -si http://127.0.0.1:8080 | grep Edition'
             sed -i s/listen/lisen/ stack/files/nginx.conf");
    node.run("apply stack").is(1, "proxy-config:run:failed");
    assert_eq!(
        node.sh("touch done; await test -e ended; sort -u codes"),
        "200"
    );
    assert_eq!(node.identity("proxy"), before);
    node.run("restart proxy").is(0, "proxy:restart");
}

fn the_tour_in_the_readme_works(node: &Node) {
    prepare(node);
    let output = node.sh("rm -r stack; /project/molecule-equivalent-tests/lab/tour 2>&1");
    for expected in [
        "Nothing to change",
        "index.php",
        "ROLLED BACK",
        "unknown directive",
        "Visit number 3",
        "3 of 3 services running",
        "removed      shop-app-1",
    ] {
        assert_contains(&output, expected);
    }
}
