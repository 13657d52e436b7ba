//! A project's networks and volumes, as the definitions of resources.

use super::names::is_external;
use super::nodes::{Fields, list, map, members, set, spelled, text};
use super::project::Project;
use super::texts::Texts;
use crate::spec::compose::label;
use crate::spec::resource::ResourceKind;
use crate::syntax::{NOWHERE, Node, Value};

/// The key under which a file declares resources of this kind.
pub fn section(kind: ResourceKind) -> String {
    format!("{kind}s")
}

/// The definition of the network or the volume that the project declares under this key.
pub fn definition(project: &Project, kind: ResourceKind, key: &str, texts: &mut Texts) -> Node {
    let undeclared = Node::unplaced(Value::Null);
    let declared = project.declared(&section(kind), key).unwrap_or(&undeclared);
    let at = declared.at;
    let mut tree = map(
        at,
        [
            ("kind", text(at, kind.to_string())),
            ("name", text(at, project.real_name(&section(kind), key))),
        ],
    );
    if is_external(declared) {
        set(&mut tree, "external", text(at, "true"));
        return tree;
    }

    let mut fields = Fields::of(declared, texts);
    fields.pass("name external");
    let mut labels = strings(fields.get("labels"));
    set(&mut labels, label::PROJECT, text(at, &project.name));
    set(
        &mut labels,
        &format!("{}{kind}", label::PREFIX),
        text(at, key),
    );
    set(&mut tree, "labels", labels);
    set(&mut tree, "options", strings(fields.get("driver_opts")));
    match fields.word("driver", texts) {
        Some("overlay") => texts.error(
            fields.at("driver"),
            "an overlay network needs Swarm",
            "remove `driver`",
        ),
        Some(driver) => set(&mut tree, "driver", text(fields.at("driver"), driver)),
        None => {}
    }
    if kind == ResourceKind::Network {
        add_network_keys(&mut fields, &mut tree, texts);
    }
    fields.finish(texts);
    tree
}

fn add_network_keys(fields: &mut Fields<'_>, tree: &mut Node, texts: &mut Texts) {
    for (theirs, ours) in [("internal", "internal"), ("enable_ipv6", "ipv6")] {
        if fields.flag(theirs, texts) == Some(true) {
            set(tree, ours, text(fields.at(theirs), "true"));
        }
    }
    if fields.flag("enable_ipv4", texts) == Some(false) {
        texts.error(
            fields.at("enable_ipv4"),
            "a network cannot do without IPv4",
            "remove this line",
        );
    }
    // Any container can join a network that is not Swarm's.
    fields.pass("attachable");

    let Some(ipam) = fields.get("ipam") else {
        return;
    };
    let mut ipam = Fields::of(ipam, texts);
    if ipam.word("driver", texts).is_some_and(|it| it != "default") {
        texts.error(
            ipam.at("driver"),
            "only the default IPAM driver is supported",
            "remove this line",
        );
    }
    ipam.refuse("options", texts);
    let pools = super::merge::unique(ipam.items("config"), |it| {
        it.get("subnet")
            .and_then(spelled)
            .unwrap_or_default()
            .to_owned()
    });
    for key in ["subnet", "gateway", "ip_range"] {
        set(
            tree,
            key,
            list(
                ipam.at("config"),
                pools.iter().filter_map(|it| it.get(key)).cloned(),
            ),
        );
    }
    for pool in pools {
        let mut pool = Fields::of(pool, texts);
        pool.pass("subnet gateway ip_range");
        pool.refuse("aux_addresses", texts);
        pool.finish(texts);
    }
    ipam.finish(texts);
}

/// A mapping with each value as Compose spells it, and an empty one for null.
pub fn strings(pairs: Option<&Node>) -> Node {
    let spell = |value: &Node| text(value.at, spelled(value).unwrap_or_default());
    map(
        pairs.map_or(NOWHERE, |it| it.at),
        members(pairs).iter().map(|it| (&it.key, spell(&it.value))),
    )
}
