//! Reads one unit file with all that goes with it, and makes the files to install of that.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::QuadletReader;
use super::checks::UnitFile;
use super::listing::FOLLOWING_KEYS;
use super::placing::{Placed, Placer};
use super::whereabouts::{self, Installed, Whereabouts};
use crate::input::diagnostic::{Diagnostics, Mistake};
use crate::input::rules;
use crate::spec::quadlet::paths::{self, Use, join};
use crate::spec::quadlet::syntax::{Document, expand};
use crate::spec::quadlet::{
    Data, File, Files, Form, PULLING_KEYS, called_unit, entry_name, merged, named_units,
    template_of,
};
use crate::spec::step::Step;

/// A unit file that has been read.
pub struct Draft {
    pub name: String,
    pub file_name: String,
    pub form: Form,
    /// All that is to be installed.
    pub files: Files,
    /// The file and its drop-ins for the generator's trial, with every path absolute.
    pub staged: Files,
    pub references: BTreeSet<String>,
    pub sockets: Vec<String>,
    pub data: Vec<Data>,
    pub base: String,
    pub is_in_place: bool,
    /// The paths on the node that it reads where they lie.
    pub watched: Vec<String>,
    /// How it writes each of its relative paths, by where that leads.
    pub spellings: BTreeMap<String, String>,
    /// The file and its drop-ins as they are written.
    parsed: Vec<UnitFile>,
}

impl Draft {
    /// Reports a mistake at the first assignment that has `clue` as its key or as a part of its
    /// value, or else in its value.
    pub fn report_at(&self, clue: &str, mistake: Mistake, to: &mut Diagnostics) {
        let all = self.parsed.iter().flat_map(|file| {
            file.document
                .assignments
                .iter()
                .map(move |found| (file, found))
        });
        let is_exact = |value: &str| value.split([':', ',', '=', ' ']).any(|part| part == clue);
        let exact = all
            .clone()
            .find(|(_, found)| found.key == clue || is_exact(&found.value));
        match exact.or_else(|| all.clone().find(|(_, found)| found.value.contains(clue))) {
            Some((file, found)) => file.report(found, mistake, to),
            None => to.add(&self.parsed[0].path, None, mistake),
        }
    }
}

impl QuadletReader<'_> {
    /// Reads an entry's file, with its sockets and the templates that it starts.
    pub(super) fn draft(
        &mut self,
        file_name: &str,
        step: &Step,
        whereabouts: &Whereabouts,
    ) -> Option<Draft> {
        let listing = self.listing;
        let listed = &listing.units[file_name];
        let name = entry_name(file_name)?;
        if let Some(remedy) = rules::remedy_for_name(&name) {
            let message = format!("`{name}` cannot be an entry's name");
            self.diagnostics
                .error(&self.sources.locate(&listed.path), message, remedy);
            return None;
        }
        let mut draft = self.draft_alone(name, file_name, step, whereabouts)?;
        let sockets = listing
            .sockets
            .iter()
            .filter(|(_, owner)| *owner == file_name);
        draft.sockets = sockets.map(|(socket, _)| socket.clone()).collect();
        let keys = [&PULLING_KEYS[..], &FOLLOWING_KEYS].concat();
        let mut started = named_units(&listed.document, &keys, &listed.unit, self.realm);
        started.extend(called_unit(file_name, &listed.document, self.realm));
        started.retain(|unit| {
            listing
                .file_of(unit)
                .is_none_or(|file| entry_name(file).is_none())
        });
        let templates = started
            .iter()
            .filter_map(|unit| listing.file_of(template_of(unit).as_ref().unwrap_or(unit)));
        for companion in draft.sockets.clone().iter().chain(templates) {
            let inputs_name = companion.replace('@', "_");
            let other = self.draft_alone(inputs_name, companion, step, whereabouts)?;
            draft.files.extend(other.files);
            draft.data.extend(other.data);
        }
        Some(draft)
    }

    /// `None` if it cannot be parsed, which would keep the generator from making any unit.
    fn draft_alone(
        &mut self,
        name: String,
        file_name: &str,
        step: &Step,
        whereabouts: &Whereabouts,
    ) -> Option<Draft> {
        let listed = &self.listing.units[file_name];
        let installed = whereabouts.of(file_name);
        let base = installed
            .base
            .clone()
            .unwrap_or_else(|| whereabouts.base_for(&listed.folder(), step, self.realm));
        let mut draft = Draft {
            file_name: file_name.to_owned(),
            form: listed.form,
            files: Files::new(),
            staged: Files::new(),
            references: references(&listed.document, listed.form),
            sockets: Vec::new(),
            data: Vec::new(),
            is_in_place: installed.is_in_place,
            watched: Vec::new(),
            spellings: BTreeMap::new(),
            parsed: Vec::new(),
            name,
            base,
        };
        self.add_unit_file(
            &mut draft,
            file_name.to_owned(),
            &listed.path,
            listed.form,
            installed.dir.clone(),
        )?;
        // Each unit gets a copy of a shared drop-in, so that it can go back alone, and so that the
        // drop-in reaches no other stack.
        for (name, path) in self.listing.drop_ins_for(file_name, self.sources) {
            let (mut key, mut dir) = (format!("{file_name}.d/{name}"), installed.dir.clone());
            if installed.is_in_place {
                let folder = join(&path, "../..");
                key = path[folder.len()..].trim_start_matches('/').to_owned();
                dir = self
                    .sources
                    .on_disk(&folder)
                    .filter(|dir| *dir != self.realm.quadlet_dir);
            }
            self.add_unit_file(&mut draft, key, &path, listed.form, dir)?;
        }
        self.place_paths(&mut draft, &installed, step);
        if listed.form.is_generated() {
            for (name, path) in self.listing.drop_ins_for(&listed.unit, self.sources) {
                self.add_unit_file(
                    &mut draft,
                    format!("{}.d/{name}", listed.unit),
                    &path,
                    Form::Service,
                    None,
                )?;
            }
        }
        Some(draft)
    }

    fn add_unit_file(
        &mut self,
        draft: &mut Draft,
        key: String,
        path: &str,
        form: Form,
        dir: Option<String>,
    ) -> Option<()> {
        // A drop-in or a template may serve many files.
        let is_new = self.read.insert(self.sources.locate(path));
        let mut repeated = Diagnostics::default();
        let diagnostics = if is_new {
            &mut *self.diagnostics
        } else {
            &mut repeated
        };
        let file = self.sources.unit_file(path, diagnostics)?;
        let parsed = UnitFile {
            path: self.sources.locate(path),
            document: Document::parse(&file.content.text()),
            realm: Rc::clone(self.realm),
        };
        parsed.check(form, !key.contains('/'), self.generator, diagnostics);
        let is_parsed = parsed.document.bad_lines.is_empty();
        draft.parsed.push(parsed);
        draft.files.insert(key, File { dir, ..file });
        is_parsed.then_some(())
    }

    /// Makes the relative paths absolute: all of them for the trial, and for the node those that
    /// would lead elsewhere from there.
    fn place_paths(&mut self, draft: &mut Draft, installed: &Installed, step: &Step) {
        let listed = &self.listing.units[&draft.file_name];
        let whole = merged(&draft.file_name, &draft.files);
        let home = installed.dir.as_ref().unwrap_or(&self.realm.quadlet_dir);
        let mut placer = Placer {
            sources: self.sources,
            listing: self.listing,
            listed,
            installed,
            base: &draft.base,
            inputs: join(&self.realm.inputs_dir, &draft.name),
            realm: self.realm,
            placed: Placed::default(),
        };
        let mut places = Vec::new();
        for (written, usage) in paths::named(&whole, draft.form) {
            places.extend(
                placer
                    .place(&written, usage)
                    .map(|place| (written, usage, place)),
            );
        }
        let placed = placer.placed;
        let place_of = |written: &str, usage: Use| {
            let found = places.iter().find(|it| it.0 == written && it.1 == usage);
            found.map(|it| it.2.clone())
        };
        let is_moved = |(written, usage, place): &(String, Use, String)| {
            *usage == Use::UnitVariables
                || *place
                    != join(
                        home,
                        &expand(written, &listed.unit, self.realm).unwrap_or(written.clone()),
                    )
        };
        let is_rewritten = !installed.is_in_place && places.iter().any(is_moved);
        for (key, file) in &mut draft.files {
            let text = paths::replace(
                &file.content.text(),
                &whole,
                draft.form,
                &mut |path, usage| place_of(path, usage),
            );
            if is_rewritten {
                file.content.0 = text.clone().into_bytes();
            }
            draft.staged.insert(key.clone(), File::of_text(text));
        }
        // Its first line says where its data is, and goes on saying so while it has none.
        let has_base = !placed.data.is_empty()
            || installed.has_mark()
            || (installed.base.is_some() && places.is_empty());
        let is_instance = listed.path.rsplit('/').next() != Some(&draft.file_name);

        if !installed.is_in_place
            && (is_rewritten || is_instance || has_base)
            && let Some(own) = draft.files.get_mut(&draft.file_name)
        {
            let header = whereabouts::header(
                Some(draft.base.as_str()).filter(|_| has_base),
                &listed.folder(),
                installed,
                step,
            );
            own.content.0.splice(..0, header.into_bytes());
        }
        for (written, mistake) in placed.mistakes {
            draft.report_at(&written, mistake, self.diagnostics);
        }
        draft.spellings = places
            .into_iter()
            .map(|(written, _, place)| (place, written))
            .collect();
        draft.files.extend(placed.files);
        draft.data = placed.data;
        draft.watched = placed.watched;
        self.read.extend(placed.read);
    }
}

/// The other Quadlet files that a document names.
pub fn references(document: &Document, form: Form) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for found in &document.assignments {
        let may_refer = found.section == "Unit"
            || (found.section == form.section()
                && ["Image", "Network", "Volume", "Mount", "Pod"].contains(&found.key.as_str()));
        if may_refer && !["Description", "Documentation"].contains(&found.key.as_str()) {
            let parts = found.value.split([' ', ':', ',', '=', '"']);
            names.extend(
                parts
                    .filter(|part| Form::split(part).is_some())
                    .map(str::to_owned),
            );
        }
    }
    names
}
