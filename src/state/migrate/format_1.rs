//! Converts the files of format 1, which be65050 wrote, and to which e856ea5 added.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde_json::{Value as Json, from_value, json};

use super::{Changes, swaps};
use crate::host::Error;
use crate::host::store::Store;
use crate::spec::definition::Definition;
use crate::spec::footprint::Footprint;
use crate::spec::options::{OnOtherConfigId, Options};
use crate::spec::quadlet::{Data, Quadlet, form_of, paths};
use crate::spec::realm::Realm;
use crate::spec::revision::Conventions;
use crate::spec::step::Reading;
use crate::state::item::{Item, Table};
use crate::state::{FrontEnd, Hold, HoldReason, Record, StepRecord};

/// How the path of Quadlet's directory ends, for root and for a user.
const QUADLET_DIR_END: &str = "/containers/systemd";

/// A migration that is being worked out.
struct Conversion<'a> {
    store: &'a dyn Store,
    changes: Changes,
    unreadable: BTreeMap<PathBuf, Error>,
}

/// What must change in a directory, and what could not be read in order to tell.
pub(super) fn changes(store: &dyn Store) -> (Changes, BTreeMap<PathBuf, Error>) {
    let mut work = Conversion {
        store,
        changes: Changes::new(),
        unreadable: BTreeMap::new(),
    };
    let defaults = Options::default_in(store.realm());
    let (mut steps, mut unread) = (Vec::new(), Vec::new());
    work.convert("steps", Table::Steps, |mut json| {
        let is_unread = json.as_object()?.get("reading").is_none();
        if is_unread {
            json["reading"] = json!({});
        }
        let step: StepRecord = from_value(json).ok()?;
        unread.extend(is_unread.then(|| step.clone()));
        steps.push(step.clone());
        Some(vec![Item::Step(step.into())])
    });
    let mut records = Vec::new();
    work.convert("entries", Table::Entries, |json| {
        let record = applied_record(json, &steps, &defaults)?;
        records.push(record.clone());
        Some(vec![Item::Record(record.into())])
    });
    for mut step in unread {
        step.reading = reading(&step, &records);
        work.add(&Item::Step(step.into()));
    }
    work.convert("holds", Table::Holds, holds);
    work.convert("troubles", Table::Incidents, |json| {
        Some(vec![Item::Incident(from_value(json).ok()?)])
    });
    let mut begun = Vec::new();
    work.convert("swaps", Table::Transactions, |json| {
        begun.extend(swaps::read(json));
        Some(Vec::new())
    });
    for transaction in swaps::transactions(begun, &records) {
        work.add(&Item::Transaction(transaction.into()));
    }
    work.convert("intents", Table::Transactions, |json| {
        transaction(json, &defaults)
    });
    (work.changes, work.unreadable)
}

impl Conversion<'_> {
    /// Puts what `items` makes of each file of a folder in that file's place. A damaged file stays.
    fn convert(
        &mut self,
        folder: &str,
        to: Table,
        mut items: impl FnMut(Json) -> Option<Vec<Item>>,
    ) {
        let names = self.store.list(Path::new(folder)).unwrap_or_else(|error| {
            self.unreadable.insert(to.folder().to_owned(), error);
            Vec::new()
        });
        for name in names.iter().filter(|name| name.ends_with(".json")) {
            let path = Path::new(folder).join(name);
            let bytes = self.store.read(&path).unwrap_or_else(|error| {
                self.unreadable.insert(to.folder().join(name), error);
                None
            });
            let json = serde_json::from_slice(&bytes.unwrap_or_default()).ok();
            if let Some(items) = json.and_then(&mut items) {
                self.changes.entry(path).or_default();
                items.iter().for_each(|item| self.add(item));
            }
        }
    }

    fn add(&mut self, item: &Item) {
        self.changes
            .insert(item.path(), Some(json!(item).to_string().into_bytes()));
    }
}

/// A file of the folder `generations` that holds records, in the present format.
pub fn generation(mut json: Json, realm: &Realm) -> Json {
    if json.is_array() {
        json = json!({"records": json});
    }
    let records = json.get_mut("records").and_then(Json::as_array_mut);
    for record in records.into_iter().flatten() {
        revision(record, &Options::default_in(realm));
    }
    json
}

/// How a step's files were read follows from what it has left: `--compat` shows in its options, and
/// a playbook has picked the names that are on the node.
fn reading(step: &StepRecord, records: &[Record]) -> Reading {
    let is_own = |it: &&Record| it.config_id() == step.config_id && it.revision.dir == step.dir;
    let mut own = records.iter().filter(is_own);
    let picked = own.clone().filter(|_| step.front_end == FrontEnd::Ansible);
    let picked = BTreeSet::from_iter(picked.map(|it| it.name().to_owned()));
    Reading {
        project: None,
        prefers_quadlet: own.any(|it| it.definition().quadlet().is_some()),
        compat: step.options.on_other_config_id == OnOtherConfigId::Replace,
        patterns: picked.clone(),
        only: picked,
    }
}

fn applied_record(mut json: Json, steps: &[StepRecord], defaults: &Options) -> Option<Record> {
    let is_its_own =
        |step: &&StepRecord| json["config_id"] == *step.config_id && json["dir"] == json!(step.dir);
    let options = steps.iter().find(is_its_own).map(|step| &step.options);
    revision(&mut json, options.unwrap_or(defaults))?;
    from_value(json).ok()
}

/// Converts a record or a revision. be65050 kept its conventions among its step's `options`.
pub(super) fn revision(json: &mut Json, options: &Options) -> Option<()> {
    if json.get("definition")?.get("spec").is_some() {
        return Some(());
    }
    let definition = definition(json)?;
    let mut defaults = json!(Record::default());
    defaults["conventions"] = json!(Conventions::new(&definition, options));
    defaults["is_migrated"] = json!(true);
    if definition.settings.env_file.is_empty() {
        defaults["file_environment"] = json!({});
    }
    fill(json, defaults);
    json["handlers"]
        .as_array_mut()?
        .iter_mut()
        .for_each(|handler| drop(self::definition(handler)));
    Some(())
}

/// Gives an object the members that it lacks.
fn fill(object: &mut Json, defaults: Json) {
    for (name, default) in defaults.as_object().into_iter().flatten() {
        if object[name].is_null() {
            object[name] = default.clone();
        }
    }
}

/// Converts the `definition` of a record or a handler, which had a field for each sort of entry.
fn definition(owner: &mut Json) -> Option<Definition> {
    let is_in_place = owner["dir"]
        .as_str()
        .is_some_and(|dir| dir.ends_with(QUADLET_DIR_END));
    let fields = owner.get_mut("definition")?.as_object_mut()?;
    let special = ["resource", "quadlet"]
        .into_iter()
        .find_map(|sort| Some(json!({sort: fields.remove(sort)?})));
    fields.insert("spec".to_owned(), special.unwrap_or(json!("settings")));
    if let Some(found) = fields["spec"].get_mut("quadlet") {
        quadlet(found, is_in_place)?;
    }
    from_value(owner["definition"].clone()).ok()
}

/// A Quadlet file brought along what its container could write to, as it did all else. That is data,
/// which no revision may hold.
fn quadlet(json: &mut Json, is_in_place: bool) -> Option<()> {
    runner(json.get_mut("runner")?);
    let mut quadlet: Quadlet = from_value(json.clone()).ok()?;
    for mount in quadlet
        .mounts()
        .iter()
        .filter(|mount| !mount.is_read_only())
    {
        let Some((top, rest)) = mount
            .host_path()
            .and_then(|path| path.split_once(QUADLET_DIR_END))
        else {
            continue;
        };
        let rest = rest.trim_start_matches('/');
        quadlet
            .files
            .retain(|path, _| form_of(path).is_some() || !Path::new(path).starts_with(rest));
        let base = format!("{top}{QUADLET_DIR_END}");
        quadlet.data.push(Data {
            path: paths::join(&base, rest),
            seed: None,
        });
        quadlet.base = Some(base);
    }
    quadlet.is_in_place = is_in_place;
    *json = json!(quadlet);
    Some(())
}

/// A unit had at most one socket.
fn runner(json: &mut Json) {
    if let Some(socket) = json.get("socket").filter(|it| it.is_string()).cloned() {
        json["sockets"] = json!([socket]);
    }
}

/// An entry had one hold. A stop took the place of a rejection, and kept a field of it.
fn holds(json: Json) -> Option<Vec<Item>> {
    let mut hold: Hold = from_value(json.clone()).ok()?;
    let mut found = Vec::new();
    if let Some(digest) = json["reverted_file"].as_str() {
        found.push(Hold::new(
            &hold.name,
            HoldReason::Reverted,
            Some(digest.to_owned()),
        ));
    } else if hold.reason.stops_healing() && hold.attempt.is_some() {
        found.push(Hold {
            reason: HoldReason::RolledBack,
            ..hold.clone()
        });
    }
    hold.attempt.take_if(|_| hold.reason.stops_healing());
    found.push(hold);
    // be65050 identified an attempt otherwise, so its holds last until their files change. It wrote
    // no `edition`, and nor does the present format, which always writes a `config_id`.
    if json["edition"] == 0 || json.get("config_id").is_none() {
        found.iter_mut().for_each(|hold| hold.attempt = None);
    }
    Some(found.into_iter().map(Item::Hold).collect())
}

/// One that does not say what its containers are made from is dropped, as the state that had it was.
fn transaction(mut json: Json, options: &Options) -> Option<Vec<Item>> {
    for member in json.get_mut("members")?.as_array_mut()? {
        if revision(member.get_mut("revision")?, options).is_none() {
            return Some(Vec::new());
        }
        member["old"] = json!({
            "id": member["old_id"],
            "unit": member["old_unit"],
            "has_unit": member["old_has_unit"],
            "was_up": member["old_was_up"],
        });
    }
    if let Some(old) = json.pointer_mut("/quadlet/old/runner") {
        runner(old);
    }
    json["lead"] = json!("member");
    for sort in ["network", "quadlet"] {
        if let Some(new) = json[sort].get_mut("new") {
            revision(new, options)?;
            json["lead"] = json!({sort: json[sort]});
        }
    }
    for notice in json.get_mut("notices")?.as_array_mut()? {
        definition(notice.get_mut("handler")?);
    }
    Some(vec![Item::Transaction(from_value(json).ok()?)])
}
