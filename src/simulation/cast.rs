//! The definitions of a random history, and the edits that can be made to them.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::{Value as Json, json};

use super::site::{Site, job, merged, service};
use crate::host::memory::ImageSpec;
use crate::state::Hold;

/// The names that can be services.
pub const SERVICES: [&str; 5] = ["db", "side", "web", "api", "flex"];

/// The env file of `db`.
const ENV_FILE: &str = "/etc/db.env";

/// The image of `db`, whose tag moves.
pub const DB_IMAGE: &str = "db:latest";

/// Writes definitions, each different from all before it.
pub struct Author {
    /// Whether a definition may be one that fails.
    pub makes_mistakes: bool,
    serial: u32,
    /// The host ports of `web` and `api`.
    ports: [u16; 2],
    /// For each definition that fails, its step and a sound one to put in its place.
    corrections: BTreeMap<&'static str, (u32, Json)>,
    /// The digests of the files that have had a mistake, by name.
    mistakes: BTreeMap<&'static str, Vec<String>>,
    /// The services that have been killed from outside in a way that no run can tell from a crash.
    pub crashed: BTreeSet<&'static str>,
    /// Whether `db` or its image has always declared `/data`.
    pub has_kept_data: bool,
    /// Whether the cast has a network, a volume, a secret and files.
    is_a_stack: bool,
}

impl Author {
    /// Writes a first set of files. Some of the cast are left out.
    pub fn begin(site: &Site, random: &mut Rng) -> Self {
        let mut author = Self {
            makes_mistakes: false,
            serial: 0,
            ports: [80, 81],
            corrections: BTreeMap::new(),
            mistakes: BTreeMap::new(),
            crashed: BTreeSet::new(),
            has_kept_data: true,
            is_a_stack: random.bool(),
        };
        if author.is_a_stack {
            site.define("store", json!({"kind": "volume", "uid": 7}));
            author.edit_network(site);
            author.edit_secret(site);
        }
        author.move_tag(site, random);
        author.edit_env_file(site);
        author.edit_db(site, random);
        author.edit_front(site, random, 0);
        site.define(
            "reload",
            json!({"handler": true, "action": "reload", "target": "web"}),
        );
        site.define("hook", job("true", json!({"handler": true})));
        for _ in 0..random.u32(0..4) {
            author.edit(site, random);
        }
        author
    }

    /// Makes one random edit.
    pub fn edit(&mut self, site: &Site, random: &mut Rng) {
        match random.u32(0..if self.is_a_stack { 18 } else { 12 }) {
            12..=15 => self.edit_network(site),
            16 | 17 => self.edit_secret(site),
            0..=2 => self.edit_db(site, random),
            3 => self.edit_env_file(site),
            4 => self.move_tag(site, random),
            5 | 6 => self.edit_side(site, random),
            7 => self.edit_ports(site, random),
            8 => self.edit_work(site, random),
            _ => self.edit_flex(site, random),
        }
    }

    /// Puts a sound definition in the place of each that fails.
    pub fn correct(&mut self, site: &Site) {
        for (name, (step, file)) in std::mem::take(&mut self.corrections) {
            site.define_in(step, name, file);
        }
    }

    /// Whether any file has had a mistake.
    pub fn has_erred(&self) -> bool {
        !self.mistakes.is_empty()
    }

    /// Whether the file that a hold blames had a mistake, or one that is replaced along with it.
    pub fn deserves(&self, hold: &Hold) -> bool {
        let companions: &[&str] = match hold.name.as_str() {
            "db" => &["side"],
            "side" => &["db"],
            "web" => &["api"],
            "api" => &["web"],
            "lan" | "lan-network" => &SERVICES,
            // Any failure keeps its users from their turns.
            "token" => &["db", "side", "web", "api", "flex", "init"],
            _ => &[],
        };
        let mut own = self.mistakes.get(hold.name.as_str()).into_iter().flatten();
        own.any(|digest| Some(digest) == hold.file_digest.as_ref())
            || self.crashed.contains(hold.name.as_str())
            || companions
                .iter()
                .any(|name| self.mistakes.contains_key(name) || self.crashed.contains(name))
    }

    /// Puts a newer image for `db` in the registry alone, and gives its ID.
    pub fn publish_newer(&mut self, site: &Site) -> String {
        self.serial += 1;
        let image = ImageSpec::new(&self.serial.to_string());
        site.node.publish(DB_IMAGE, image.clone());
        image.id()
    }

    fn next_version(&mut self) -> Json {
        self.serial += 1;
        json!({"VERSION": self.serial})
    }

    /// Writes a definition, or now and then the same with a mistake.
    fn write(&mut self, site: &Site, random: &mut Rng, place: (u32, &'static str), file: Json) {
        let (step, name) = place;
        let file = self.equip(file, random);
        self.corrections.remove(name);
        if !self.makes_mistakes || file["action"] == "exec" || random.u32(0..3) > 0 {
            return site.define_in(step, name, file);
        }
        let mistake = match random.u32(0..5) {
            0 => json!({"command": "absent"}),
            1 => {
                json!({"healthcheck": {"test": "false", "interval": 1, "retries": 2}, "timeout": 5})
            }
            2 => json!({"command": "false", "rollback": false}),
            3 => json!({"volumes": ["/missing:/missing"]}),
            _ if !site.options.borrow().probation.is_zero() => {
                json!({"command": ["sh", "-c", "sleep 1 && exit 1"]})
            }
            _ => json!({"command": "false"}),
        };
        self.has_kept_data &= name != "db" || mistake["volumes"].is_null();
        site.define_in(step, name, merged(file.clone(), mistake));
        let mut read = site.steps().into_iter().flat_map(|step| step.definitions);
        let digests = self.mistakes.entry(name).or_default();
        digests.extend(read.find(|it| it.name == name).map(|it| it.file_digest));
        self.corrections.insert(name, (step, file));
    }

    fn delete(&mut self, site: &Site, name: &str) {
        self.corrections.remove(name);
        site.undefine(name);
    }

    fn edit_network(&mut self, site: &Site) {
        self.serial += 1;
        site.define(
            "lan",
            json!({"kind": "network", "subnet": format!("10.{}.0.0/16", self.serial)}),
        );
    }

    fn edit_secret(&mut self, site: &Site) {
        self.serial += 1;
        site.define(
            "token",
            json!({"kind": "secret", "value": format!("value-{}", self.serial)}),
        );
    }

    /// Has a container use some of the stack's resources.
    fn equip(&self, mut file: Json, random: &mut Rng) -> Json {
        if !self.is_a_stack || file["action"] == "exec" {
            return file;
        }
        if file["net"].is_null() && random.u32(0..4) > 0 {
            file["net"] = json!("lan");
        }
        if file["volumes"].is_null() && random.bool() {
            file["volumes"] = json!(["store:/store"]);
        }
        match random.u32(0..3) {
            0 => file["secrets"] = json!(["token"]),
            1 => file["secrets"] = json!(["token,type=env"]),
            _ => file["files"] = json!({"/conf": {"content": self.serial.to_string()}}),
        }
        file
    }

    fn edit_env_file(&mut self, site: &Site) {
        self.serial += 1;
        let content = format!("FROM_FILE={}\n", self.serial);
        site.node.write_file(ENV_FILE, content);
    }

    fn move_tag(&mut self, site: &Site, random: &mut Rng) {
        self.serial += 1;
        let mut image = ImageSpec::new(&self.serial.to_string());
        // A Quadlet unit removes its anonymous volumes whenever it stops.
        if random.bool() && !site.is_quadlet {
            image = image.with_volume("/cache");
        }
        site.node.publish(DB_IMAGE, image.clone());
        site.node.tag(DB_IMAGE, image);
    }

    fn edit_db(&mut self, site: &Site, random: &mut Rng) {
        let mut file = service(json!({
            "image": DB_IMAGE,
            "environment": self.next_version(),
            "env_file": ENV_FILE,
            "volumes": ["/data"],
            "no_reload": random.bool(),
        }));
        if random.bool() {
            file["healthcheck"] = json!({"test": "true", "interval": 10});
        }
        if random.bool() {
            file["notify"] = json!(["reload", "hook"]);
        }
        self.write(site, random, (1, "db"), file);
    }

    /// A service that depends on `db` in one of three ways.
    fn edit_side(&mut self, site: &Site, random: &mut Rng) {
        let link = match random.u32(0..7) {
            0 => return self.delete(site, "side"),
            1 | 2 => json!({"net": "container:db"}),
            3 | 4 => json!({"volumes_from": ["db"]}),
            _ => json!({"part_of": ["tripleo_db.service"]}),
        };
        let base = json!({"environment": self.next_version(), "start_order": random.u32(0..2)});
        let place = (random.u32(1..=2), "side");
        self.write(site, random, place, merged(service(base), link));
    }

    /// `web` and `api` take new ports, perhaps each other's.
    fn edit_ports(&mut self, site: &Site, random: &mut Rng) {
        let mut ports = [80, 81, 82];
        random.shuffle(&mut ports);
        self.ports = [ports[0], ports[1]];
        self.edit_front(site, random, 0);
        self.edit_front(site, random, 1);
    }

    fn edit_front(&mut self, site: &Site, random: &mut Rng, which: usize) {
        let mut file = service(
            json!({ "environment": self.next_version(), "ports": [format!("{}:80", self.ports[which])],
                "start_order": random.u32(0..2),
            }),
        );
        if random.u32(0..3) == 0 {
            file["sockets"] = json!([(8000 + 10 * which + random.usize(0..2)).to_string()]);
        }
        self.write(site, random, (1, ["web", "api"][which]), file);
    }

    /// A job with its rescue, or an exec.
    fn edit_work(&mut self, site: &Site, random: &mut Rng) {
        let more = json!({"environment": self.next_version(), "start_order": 2});
        if random.bool() {
            let exec = json!({"action": "exec", "command": ["db", "sleep", "1"], "notify": "hook"});
            return self.write(site, random, (1, "warm"), merged(exec, more));
        }
        let when = if random.bool() { "healthy" } else { "success" };
        let manner = json!({
            "remove": random.bool(),
            "volumes": ["/scratch"],
            "after": [{"name": "db", "when": when}],
        });
        let file = job("sleep 1", merged(more, manner));
        self.write(site, random, (1, "init"), file);
        let after = json!({"after": [{"name": "init", "when": "failure"}]});
        site.define("rescue", job("true", after));
    }

    /// An entry that changes its kind and its step.
    fn edit_flex(&mut self, site: &Site, random: &mut Rng) {
        let more = json!({"environment": self.next_version(), "start_order": 2});
        let file = match random.u32(0..11) {
            8..=10 => job("sleep 1", merged(more, json!({"schedule": "daily"}))),
            0 => return self.delete(site, "flex"),
            1 => job("sleep 1", more),
            2 => job(
                "sleep 1",
                merged(more, json!({"detach": true, "remove": random.bool()})),
            ),
            3 => job("true", merged(more, json!({"handler": true}))),
            4 => merged(more, json!({"action": "exec", "command": ["db", "true"]})),
            _ => service(merged(more, json!({"volumes": ["/own"]}))),
        };
        let place = (random.u32(1..=2), "flex");
        self.write(site, random, place, file);
    }
}
