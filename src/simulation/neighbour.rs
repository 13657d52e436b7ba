//! A second stack on the node of a random history. It has the first one's `config_id`, and a volume
//! whose file has the name of that one's `db`.

use std::path::PathBuf;

use serde_json::{Value as Json, json};

use super::site::{Site, order, service};
use crate::execute::rollback::Order;
use crate::plan::rollback::ReturnTo;
use crate::state::stacks::StackName;

/// Its service.
pub const FAR: &str = "far";
const TREE: &str = "/simulated/neighbour";

/// Writes its files, and gives the site that has them. They are in its second step.
pub fn beside(site: &Site) -> Site {
    let neighbour = site.beside(TREE);
    neighbour.define_in(2, "db", json!({"kind": "volume", "name": "far_data"}));
    edit(&neighbour, 0, json!(["90:80"]));
    neighbour
}

/// Gives its service another version, and these ports.
pub fn edit(neighbour: &Site, version: u32, ports: Json) {
    let file =
        json!({"environment": {"VERSION": version}, "ports": ports, "volumes": ["far_data:/data"]});
    neighbour.define_in(2, FAR, service(file));
}

/// A rollback of this stack alone.
pub fn rollback() -> Order {
    Order {
        stacks: Some(StackName::Dir(PathBuf::from(TREE))),
        ..order(ReturnTo::Previous)
    }
}
