//! A definition means what `podman create` would make of it. Each case is created twice, by `apply`
//! and by the command that `show` prints, and the two are compared.

use std::collections::{BTreeMap, BTreeSet};

use crate::harness::node::PROJECT;
use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(processes_are_as_podman_creates_them),
    scenario!(storage_is_as_podman_creates_it).quick_on(Trixie),
    scenario!(networks_are_as_podman_creates_them),
    scenario!(isolation_is_as_podman_creates_it),
    scenario!(limits_are_as_podman_creates_them).root_only(),
    scenario!(logs_and_probes_are_as_podman_creates_them),
    scenario!(defaults_are_applied_or_named).root_only(),
    scenario!(every_key_that_shapes_a_container_has_a_case)
        .root_only()
        .quick_on(Trixie),
];

const CASES: &str = include_str!("parity.json");

/// What the cases refer to.
const PREPARE: &str = "
mkdir -p source probe health
echo 'FROM_FILE=1 2' >env
echo '192.0.2.9 base' >hosts
echo '{\"defaultAction\": \"SCMP_ACT_LOG\"}' >seccomp.json
[ $UID != 0 ] || echo containers:200000:200000 | tee -a /etc/subuid >>/etc/subgid
[ $UID != 0 ] || useradd --system containers
printf hush | podman secret create token -
podman network create --subnet 10.89.0.0/24 backend
podman network create --subnet 10.89.1.0/24 another
podman volume create named
tar -C /opt/image -c . | podman import -q -c ENV=PATH=/bin -c ENV=FROM_IMAGE=1 -c VOLUME=/tmp \\
    -c VOLUME=/from-image -c EXPOSE=8000 -c 'ENTRYPOINT=[\"env\"]' - localhost/rich
podman run -d --name partner --net none --ipc shareable -v named:/run localhost/lab:1 sleep inf
";

/// Prints what the container `case` is, and removes it. A nested node cannot apply every limit, but
/// the OCI configuration is written before the runtime is asked to.
const DESCRIBE: &str = r#"
id=$(podman inspect -f '{{.Id}}' case)
podman inspect case >inspect.json
podman init case >/dev/null 2>&1 || true
cat $STORAGE/*-containers/$id/userdata/config.json >oci.json || true
jq -n --slurpfile inspect inspect.json --slurpfile oci oci.json '{inspect: $inspect[0][0], oci: $oci[0]}
    # Each of these has two spellings for "no limit".
    | (.inspect.HostConfig | .MemorySwap, .MemorySwappiness) |= ([., 0] | max)
    | del(.oci.linux.resources.memory.swap | select(. == -1))
    | del(.oci.linux.resources.memory | select(. == {}))' |
    sed -E "s/$(podman inspect -f '{{.Id}}' partner)/partner/g; s/[0-9a-f]{64}/ID/g
            s/${id:0:32}/ID/g; s/${id:0:12}/ID/g
            s/netns-[0-9a-f-]+/NETNS/; s,overlay/[0-9]+/,overlay/N/,; s,/l/[A-Z0-9]{26},/l/LINK,g"
podman rm -f -t 0 case >/dev/null
"#;

/// The ends of the paths to what differs between any two containers, or only tells how one was
/// asked for.
const INCIDENTAL: [&str; 8] = [
    "/inspect/Created",
    "/inspect/Config/CreateCommand",
    "/oci/annotations/io.kubernetes.cri-o.Created",
    "/io.kubernetes.cri-o.TTY",
    "/io.podman.annotations.cpuset",
    "/io.podman.annotations.memory-nodes",
    "/io.podman.annotations.pids-limit",
    "/inspect/lockNumber",
];

/// Lists in which the order means something.
const ORDERED: [&str; 5] = ["/Args", "/args", "/Cmd", "/Entrypoint", "/Test"];

fn cases() -> BTreeMap<String, Vec<Json>> {
    serde_json::from_str(CASES).unwrap()
}

fn processes_are_as_podman_creates_them(node: &Node) {
    compare_group(node, "processes");
}

fn storage_is_as_podman_creates_it(node: &Node) {
    compare_group(node, "storage");
}

fn networks_are_as_podman_creates_them(node: &Node) {
    compare_group(node, "networks");
}

fn isolation_is_as_podman_creates_it(node: &Node) {
    compare_group(node, "isolation");
}

fn limits_are_as_podman_creates_them(node: &Node) {
    compare_group(node, "limits");
}

fn logs_and_probes_are_as_podman_creates_them(node: &Node) {
    compare_group(node, "logs and probes");
}

fn compare_group(node: &Node, group: &str) {
    node.never_reuse();
    node.sh(PREPARE);
    if node.user.is_some() {
        node.as_root()
            .sh("sysctl net.ipv4.ip_unprivileged_port_start=0");
        let (warnings, _) = compare(node, &json!({}));
        assert_eq!(warnings.contains("default_ulimits"), node.suite == Bookworm);
        node.drop_default_ulimits();
        node.sh("systemctl stop podman.service");
    }
    let mut differences = Vec::new();
    for case in &cases()[group] {
        if node.user.is_some() && case["x-root"] == true {
            continue;
        }
        let (_, found) = compare(node, case);
        differences.extend(found.iter().map(|one| format!("{case}\n    {one}")));
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

fn defaults_are_applied_or_named(node: &Node) {
    node.never_reuse();
    node.sh(PREPARE);
    let mut differences = Vec::new();
    for case in &cases()["defaults"] {
        let setting = case.as_str().unwrap();
        node.write("default.conf", setting);
        node.sh(
            "install -D default.conf /etc/containers/containers.conf.d/test.conf
                 systemctl stop podman.service",
        );
        let (warnings, found) = compare(node, &json!({"image": "localhost/rich"}));
        if !warnings.contains("containers.conf.d/test.conf") {
            differences.extend(found.iter().map(|one| format!("{setting:?}\n    {one}")));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

fn every_key_that_shapes_a_container_has_a_case(_: &Node) {
    let mut tested = BTreeSet::new();
    for case in cases().into_values().flatten() {
        tested.extend(
            case.as_object()
                .into_iter()
                .flat_map(|keys| keys.keys().cloned()),
        );
    }
    let table = std::fs::read_to_string(format!("{PROJECT}/src/spec/keys.rs")).unwrap();
    let mut keys = Vec::new();
    for row in table.lines() {
        if row.contains(", Container, \"") || row.contains(", Process, \"") {
            keys.push(row.split_whitespace().next().unwrap());
        }
    }
    assert!(keys.len() > 70, "the table was not read");
    keys.retain(|key| !tested.contains(*key));
    assert_eq!(keys, [""; 0]);
}

/// Gives the warnings of `apply`, and each difference. Podman may refuse a case that has
/// `x-refused`, and bookworm's one that has `x-since`. Then it must fail here too, or be warned of.
fn compare(node: &Node, case: &Json) -> (String, Vec<String>) {
    let base = json!({"image": "localhost/lab:1", "command": "true", "restart": "never"});
    node.define("case", merged(base, case.clone()));
    node.sh("rm -rf $STATE");
    let applied = node.apply("--on-restart-never create");
    let warnings = applied.json["warnings"].to_string();
    let ours = (applied.code == 0).then(|| describe(node));

    let shown = node.run("show steps --show-secrets");
    let words = shown.entry("case")["argv"].as_array().unwrap().iter();
    let command = shlex::try_join(words.map(|word| word.as_str().unwrap())).unwrap();
    // Podman 4.3 sizes an automatic user namespace by `etc/group` in its own working directory.
    let services_dir = if node.user.is_some() { "~" } else { "/" };
    let created = node.attempt(&format!("cd {services_dir}; {command}"));
    let theirs = (created.code == 0).then(|| describe(node));

    let mut differences = Vec::new();
    let may_be_refused = node.suite == Bookworm && case["x-since"].is_string();
    match (ours, theirs) {
        (Some(ours), Some(theirs)) => differ("", &ours, &theirs, &mut differences),
        (None, None) if may_be_refused || case["x-refused"] == true => {}
        (_, None) => differences.push(format!("Podman refuses it: {}", created.stderr)),
        (None, Some(_)) => differences.push(format!("we refuse it: {}", applied.json["errors"])),
    }
    (warnings, differences)
}

fn describe(node: &Node) -> Json {
    serde_json::from_str(&node.sh(DESCRIBE)).unwrap()
}

/// Adds to `differences` each place at which two descriptions of a container differ.
pub fn differ(path: &str, ours: &Json, theirs: &Json, differences: &mut Vec<String>) {
    // Only we have the key that seals a label's digest.
    let is_sealed = theirs.is_string() && ours.as_str().is_some_and(|it| it.starts_with("sealed:"));
    if INCIDENTAL.iter().any(|end| path.ends_with(end)) || is_sealed || ours == theirs {
        return;
    }
    if let (Some(left), Some(right)) = (ours.as_object(), theirs.as_object()) {
        for key in BTreeSet::from_iter(left.keys().chain(right.keys())) {
            differ(
                &format!("{path}/{key}"),
                &ours[key],
                &theirs[key],
                differences,
            );
        }
    } else if ours.is_array() && theirs.is_array() && !ORDERED.iter().any(|end| path.ends_with(end))
    {
        let ours = items(ours);
        let theirs = items(theirs);
        if ours != theirs {
            let extra = Vec::from_iter(ours.difference(&theirs));
            let missing = Vec::from_iter(theirs.difference(&ours));
            differences.push(format!("{path}: we add {extra:?}, and lack {missing:?}"));
        }
    } else {
        differences.push(format!(
            "{path}: ours is {ours:.300}, and Podman's {theirs:.300}"
        ));
    }
}

/// Podman builds many lists from maps, in no fixed order.
fn items(list: &Json) -> BTreeSet<String> {
    let mut items = BTreeSet::new();
    for item in list.as_array().unwrap() {
        let text = item.to_string().replace(['"', '[', ']', '{', '}'], "");
        let words = BTreeSet::from_iter(text.split([',', ':']));
        items.insert(Vec::from_iter(words).join(","));
    }
    items
}
