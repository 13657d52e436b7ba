//! The generator, systemd and Podman of the machine that this runs on.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::podman::program::ask;
use crate::host::generator::{Generated, Generator, KnownKeys};
use crate::host::paths::SYSTEMD_PROGRAM;
use crate::host::{Error, Result};
use crate::spec::quadlet::Files;
use crate::spec::quadlet::syntax::Document;
use crate::spec::realm::Realm;

/// Asks each program at most once for what does not depend on the files.
pub struct HostGenerator {
    realm: Rc<Realm>,
    keys: OnceCell<Option<KnownKeys>>,
    listed_flags: OnceCell<BTreeSet<String>>,
}

impl HostGenerator {
    /// Asks nothing yet.
    pub fn new(realm: Rc<Realm>) -> Self {
        Self {
            realm,
            keys: OnceCell::new(),
            listed_flags: OnceCell::new(),
        }
    }
}

impl Generator for HostGenerator {
    fn generate(&self, files: &Files) -> Result<Option<Generated>> {
        let generator = self.realm.quadlet_generator;
        if !Path::new(generator).exists() {
            return Ok(None);
        }
        let failed = |cause| Error::io("stage files in", &std::env::temp_dir(), cause);
        let stage = tempfile::tempdir().map_err(failed)?;
        let dir = stage.path().canonicalize().map_err(failed)?;
        write_files(&dir, files)?;
        let said = ask(
            &self.realm,
            generator,
            &["-dryrun", "-no-kmsg-log"],
            &[("QUADLET_UNIT_DIRS", &dir)],
        );
        let said = said.ok_or_else(|| Error::new(format!("cannot run {generator}")))?;
        let as_installed =
            |text: &str| text.replace(&*dir.to_string_lossy(), &self.realm.quadlet_dir);
        Ok(Some(read(
            &as_installed(&said.output),
            &as_installed(&said.errors),
            files,
        )))
    }

    fn search_path(&self) -> Vec<PathBuf> {
        search_path(&self.realm)
    }

    fn known_keys(&self) -> Option<&KnownKeys> {
        let keys = self.keys.get_or_init(|| {
            let said = ask(
                &self.realm,
                SYSTEMD_PROGRAM,
                &["--dump-configuration-items"],
                &[],
            )?;
            let mut keys = KnownKeys::new();
            for found in Document::parse(&said.output).assignments {
                let section = keys.entry(found.section).or_default();
                section.insert(found.key, found.value == "BOOLEAN");
            }
            (!keys.is_empty()).then_some(keys)
        });
        keys.as_ref()
    }

    fn lacks_flag(&self, flag: &str) -> bool {
        let listed = self.listed_flags.get_or_init(|| {
            let help = ask(&self.realm, "podman", &["run", "--help"], &[]).map(|said| said.output);
            let help = help.unwrap_or_default();
            let words = help
                .split([' ', ',', '\n'])
                .filter(|word| word.starts_with('-'));
            words.map(str::to_owned).collect()
        });
        if listed.is_empty() || listed.contains(flag) {
            return false;
        }
        // The help leaves aliases and global flags out. Asking for it runs nothing.
        let said = ask(
            &self.realm,
            "podman",
            &["run", "--help", &format!("{flag}=0")],
            &[],
        );
        said.is_some_and(|said| said.errors.contains("unknown flag"))
    }
}

/// The directories that the generator searches, in its order. It follows links, and leaves out those
/// of drop-ins, and those that root keeps for other accounts than the realm's.
pub fn search_path(realm: &Realm) -> Vec<PathBuf> {
    let users = Path::new("/etc/containers/systemd/users");
    let is_anothers = |dir: &Path, name: &str| match realm.user {
        None => dir.join(name) == users,
        Some(_) => dir == users && name.parse::<u32>().is_ok(),
    };
    let mut pending = Vec::from_iter(realm.quadlet_roots.iter().rev().map(PathBuf::from));
    let (mut found, mut seen) = (Vec::new(), BTreeSet::new());
    while let Some(dir) = pending.pop() {
        if !dir.canonicalize().is_ok_and(|real| seen.insert(real)) {
            continue;
        }
        let entries = dir.read_dir().into_iter().flatten().flatten();
        let others = entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_file()));
        let mut names =
            Vec::from_iter(others.filter_map(|entry| entry.file_name().into_string().ok()));
        names.retain(|name| {
            !name.ends_with(".d") && !is_anothers(&dir, name) && dir.join(name).is_dir()
        });
        names.sort();
        pending.extend(names.iter().rev().map(|name| dir.join(name)));
        found.push(dir);
    }
    found
}

/// Writes new files below a directory, each with its mode from the start.
pub fn write_files(dir: &Path, files: &Files) -> Result<()> {
    for (path, file) in files {
        let path = dir.join(path);
        let failed = |cause| Error::io("write", &path, cause);
        std::fs::create_dir_all(path.parent().unwrap_or(dir)).map_err(failed)?;
        let mut options = OpenOptions::new();
        options.write(true).create_new(true).mode(file.mode);
        let mut opened = options.open(&path).map_err(failed)?;
        opened.write_all(&file.content.0).map_err(failed)?;
    }
    Ok(())
}

/// The output has each unit under a line `---NAME---`.
fn read(output: &str, errors: &str, files: &Files) -> Generated {
    let mut units: Vec<(&str, String)> = Vec::new();
    for line in output.lines() {
        let heading = line
            .strip_prefix("---")
            .and_then(|rest| rest.strip_suffix("---"));
        if let Some(name) = heading {
            units.push((name, String::new()));
        } else if let Some((_, text)) = units.last_mut() {
            *text += line;
            text.push('\n');
        }
    }
    let mut generated = Generated::default();
    for (unit, text) in units {
        let document = Document::parse(&text);
        let source = document.last("Unit", "SourcePath").unwrap_or_default();
        let file_name = source.rsplit('/').next().unwrap_or_default().to_owned();
        generated.units.insert(file_name, (unit.to_owned(), text));
    }
    for file_name in files
        .keys()
        .filter(|name| !generated.units.contains_key(*name))
    {
        let marker = format!("\"{file_name}\": ");
        if let Some((_, reason)) = errors.lines().find_map(|line| line.split_once(&marker)) {
            generated
                .refusals
                .insert(file_name.clone(), reason.to_owned());
        }
    }
    generated
}
