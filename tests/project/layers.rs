//! The rules that keep `src` in layers. Each gives its breaches as sentences. Tests are exempt.

use std::collections::{BTreeMap, BTreeSet};

use crate::source::{Mention, ModulePath, Source, child};

/// The folders of `src`. Each may import only those before it.
const LAYERS: [&str; 13] = [
    "syntax",
    "compat",
    "spec",
    "host",
    "state",
    "input",
    "observe",
    "plan",
    "execute",
    "render",
    "pipeline",
    "frontend",
    "simulation",
];

/// The files that stand above every layer.
const ROOT_FILES: [&str; 3] = ["lib.rs", "main.rs", "fuzzing.rs"];

/// The layers in which no files may import each other in a circle.
const ACYCLIC_LAYERS: [&str; 2] = ["plan", "execute"];

/// The one file through which shared code calls the drivers, which use shared code themselves.
const DRIVERS: &str = "plan/driver/mod.rs";

/// The code that asks whether an entry is a Quadlet file.
const FORMAT_QUESTIONS: [&str; 7] = [
    ".quadlet()",
    ".runner()",
    "Spec::Quadlet",
    "Lead::Quadlet",
    "== Kind::Quadlet",
    ".applied_quadlet(",
    ".quadlet_named(",
];
/// Where that may be, beside the Quadlet driver's own files: in the readers, and beside the enums.
const FORMAT_AWARE: [&str; 6] = [
    "input/",
    "state/migrate/",
    "spec/definition.rs",
    "spec/fingerprint.rs",
    "state/transaction.rs",
    DRIVERS,
];

/// The layers that do no I/O, and the paths and code that would.
const PURE_LAYERS: [&str; 2] = ["spec", "plan"];
const IO_PATHS: [&str; 11] = [
    "std::env",
    "std::fs",
    "std::io::stderr",
    "std::io::stdin",
    "std::io::stdout",
    "std::net::TcpStream",
    "std::os::unix::net",
    "std::process",
    "std::thread",
    "tokio",
    "zbus",
];
const IO_CODE: [&str; 14] = [
    "async",
    "::now(",
    ".elapsed()",
    ".canonicalize()",
    ".exists()",
    ".try_exists()",
    ".is_dir()",
    ".is_file()",
    ".metadata()",
    ".symlink_metadata()",
    ".read_dir()",
    ".read_link()",
    "println!",
    "eprintln!",
];

/// The layers that may ask for a writer. `state` and `pipeline` need the store's.
const WRITING_LAYERS: [&str; 4] = ["host", "execute", "state", "pipeline"];

/// The one file that may start a subprocess.
const RUNNING_PROGRAMS: &str = "host/real/podman/program.rs";

/// For each file, the files that it imports.
type Imports<'a> = BTreeMap<&'a str, BTreeSet<&'a str>>;

/// Every file of `src`.
pub struct Tree {
    files: Vec<Source>,
}

/// The folder that a file is in, or its own name if it is in none.
fn layer_of(path: &str) -> &str {
    path.split(['/', '.']).next().unwrap()
}

/// A layer's place in the order.
fn rank(layer: &str) -> Option<usize> {
    LAYERS.iter().position(|known| *known == layer)
}

impl Tree {
    /// Reads files, given as their paths under `src` and their texts.
    pub fn new(files: &[(&str, &str)]) -> Self {
        let files = files.iter().map(|(path, text)| Source::new(path, text));
        Self {
            files: files.collect(),
        }
    }

    /// Folders that have no place in the order, and imports that go against it.
    pub fn misplaced_imports(&self) -> Vec<String> {
        let mut breaches = BTreeSet::new();
        for file in &self.files {
            let layer = layer_of(&file.path);
            if rank(layer).is_none() && !ROOT_FILES.contains(&file.path.as_str()) {
                breaches.insert(format!("{layer} is not a known layer"));
            }
        }
        for file in self.product_files() {
            let Some(own_rank) = rank(layer_of(&file.path)) else {
                continue;
            };
            for mention in &file.mentions {
                let target = self.absolute(mention).unwrap_or_default();
                if let Some(layer) = target.first()
                    && rank(layer) > Some(own_rank)
                {
                    breaches.insert(format!("{} imports {layer}", file.path));
                }
            }
        }
        breaches.into_iter().collect()
    }

    /// Circles of imports in the planner and the executor. A file that is in any is in one here.
    pub fn circles(&self) -> Vec<String> {
        let mut imports = Imports::new();
        for file in self.product_files() {
            if ACYCLIC_LAYERS.contains(&layer_of(&file.path)) && file.path != DRIVERS {
                imports.insert(&file.path, self.imports_of(file));
            }
        }
        let mut circles: Vec<Vec<&str>> = Vec::new();
        for file in imports.keys() {
            if circles.iter().any(|circle| circle.contains(file)) {
                continue;
            }
            if let Some(circle) = shortest_circle(&imports, file) {
                circles.push(circle);
            }
        }
        circles.iter().map(|circle| circle.join(" -> ")).collect()
    }

    /// I/O in a pure layer, a writer outside the layers that write, and a stray subprocess.
    pub fn misplaced_effects(&self) -> Vec<String> {
        let mut breaches = Vec::new();
        for file in self.product_files() {
            let layer = layer_of(&file.path);
            let mut found = Vec::new();
            if PURE_LAYERS.contains(&layer) {
                found.extend(IO_PATHS.into_iter().filter(|path| file.names(path)));
                found.extend(IO_CODE.into_iter().filter(|code| file.has_code(code)));
            }
            if file.has_code(".writer(") && !WRITING_LAYERS.contains(&layer) {
                found.push(".writer()");
            }
            let runs_programs =
                file.names("std::process::Command") || file.has_code("process::Command");
            if runs_programs && !file.path.ends_with(RUNNING_PROGRAMS) {
                found.push("process::Command");
            }
            for effect in found {
                breaches.push(format!("{} uses {effect}", file.path));
            }
        }
        breaches
    }

    /// Questions about an entry's format outside a driver and a reader.
    pub fn format_questions(&self) -> Vec<String> {
        let mut breaches = Vec::new();
        for file in self.product_files() {
            let may_ask = file.path.contains("quadlet")
                || FORMAT_AWARE.iter().any(|it| file.path.starts_with(it));
            for question in FORMAT_QUESTIONS {
                if !may_ask && file.has_code(question) {
                    breaches.push(format!("{} uses {question}", file.path));
                }
            }
        }
        breaches
    }

    /// The files that are not only for tests.
    fn product_files(&self) -> impl Iterator<Item = &Source> {
        self.files.iter().filter(|file| {
            let mut test_modules = self.files.iter().flat_map(|other| &other.test_modules);
            !test_modules.any(|module| file.module.starts_with(module))
        })
    }

    /// The file that is this module.
    fn file_of(&self, module: &[String]) -> Option<&Source> {
        self.files.iter().find(|file| file.module == module)
    }

    /// The other files that a file's paths lead to.
    fn imports_of<'a>(&'a self, file: &Source) -> BTreeSet<&'a str> {
        let mut imports = BTreeSet::new();
        for mention in &file.mentions {
            if let Some(path) = self.absolute(mention)
                && let Some(target) = self.definer(&path)
                && target.path != file.path
            {
                imports.insert(target.path.as_str());
            }
        }
        imports
    }

    /// A mention's path from the crate's root, unless it leads elsewhere.
    fn absolute(&self, mention: &Mention) -> Option<ModulePath> {
        let first = mention.segments[0].as_str();
        let is_child = self.file_of(&child(&mention.scope, first)).is_some();
        if !is_child && !["crate", "super", "self"].contains(&first) {
            return None;
        }
        let mut path = mention.scope.clone();
        for segment in &mention.segments {
            match segment.as_str() {
                "crate" => path.clear(),
                "super" => path.truncate(path.len().saturating_sub(1)),
                "self" => {}
                _ => path.push(segment.clone()),
            }
        }
        Some(path)
    }

    /// The file that defines what a path names. A re-export by name is followed.
    fn definer(&self, path: &[String]) -> Option<&Source> {
        let file = (1..=path.len())
            .rev()
            .find_map(|length| self.file_of(&path[..length]))?;
        let Some(name) = path.get(file.module.len()) else {
            return Some(file);
        };
        for mention in &file.mentions {
            if mention.alias.as_ref() == Some(name)
                && let Some(origin) = self.absolute(mention)
                && self.is_in_another_file(&origin, file)
            {
                return self.definer(&origin);
            }
        }
        Some(file)
    }

    /// Whether a path leaves this file, for a child's file or any other.
    fn is_in_another_file(&self, path: &[String], file: &Source) -> bool {
        let depth = (file.module.len() + 1).min(path.len());
        !path.starts_with(&file.module) || self.file_of(&path[..depth]).is_some()
    }
}

/// The shortest chain of imports from a file back to itself.
fn shortest_circle<'a>(imports: &Imports<'a>, start: &'a str) -> Option<Vec<&'a str>> {
    let mut chains = std::collections::VecDeque::from([vec![start]]);
    let mut seen = BTreeSet::new();
    while let Some(chain) = chains.pop_front() {
        for next in imports.get(chain.last()?).into_iter().flatten() {
            let longer = [chain.as_slice(), &[*next]].concat();
            if *next == start {
                return Some(longer);
            }
            if seen.insert(next) {
                chains.push_back(longer);
            }
        }
    }
    None
}

mod tests {
    use super::Tree;

    const NONE: [&str; 0] = [];

    #[test]
    fn an_import_from_above_is_found_however_it_is_written() {
        for code in [
            "use crate::plan::Plan;",
            "use crate::{syntax::Value, plan::{self, Plan as P}};",
            "use super::super::plan::*;",
            "fn f<'a>(c: &'a char) { g('\"', crate::plan::make::<u8>(), \"\") }",
            "mod inner { use super::super::super::plan; }",
            "#[cfg(test)] use a::{b, c}; use crate::plan;",
        ] {
            let tree = Tree::new(&[("spec/a.rs", code)]);
            assert_eq!(
                tree.misplaced_imports(),
                ["spec/a.rs imports plan"],
                "{code}"
            );
        }
    }

    #[test]
    fn comments_strings_tests_and_lower_layers_are_no_breach() {
        for code in [
            "use crate::{syntax::Value, spec::b};",
            "/// See [`crate::plan`].\n/* crate::plan */",
            r##"const A: [&str; 2] = ["\" crate::plan", r#"" crate::plan ""#];"##,
            "#[cfg(test)] mod tests { fn f() {} use crate::plan; }",
            "mod inner { use super::super::plan; }",
        ] {
            assert_eq!(
                Tree::new(&[("spec/a.rs", code)]).misplaced_imports(),
                NONE,
                "{code}"
            );
        }
    }

    #[test]
    fn a_file_is_exempt_only_if_it_is_declared_for_tests() {
        let tests = ("spec/tests/deep.rs", "use crate::plan;");
        let declared = Tree::new(&[("spec/mod.rs", "#[cfg(test)] pub mod tests;"), tests]);
        assert_eq!(declared.misplaced_imports(), NONE);
        let only_named = Tree::new(&[("spec/mod.rs", "mod tests;"), tests]);
        assert_eq!(
            only_named.misplaced_imports(),
            ["spec/tests/deep.rs imports plan"]
        );
    }

    #[test]
    fn an_unknown_folder_or_file_is_a_breach() {
        let tree = Tree::new(&[("lib.rs", ""), ("misc/a.rs", ""), ("util.rs", "")]);
        assert_eq!(
            tree.misplaced_imports(),
            ["misc is not a known layer", "util is not a known layer"]
        );
    }

    #[test]
    fn a_circle_is_found_through_groups_folders_and_re_exports() {
        let tree = Tree::new(&[
            (
                "plan/mod.rs",
                "mod a; mod b; mod deep; pub use a::First as A;",
            ),
            ("plan/a.rs", "use super::{b::{B, C}};"),
            ("plan/b.rs", "fn f() { crate::plan::deep::c::g() }"),
            ("plan/deep/mod.rs", "pub mod c;"),
            ("plan/deep/c.rs", "use super::super::A;"),
        ]);
        assert_eq!(
            tree.circles(),
            ["plan/a.rs -> plan/b.rs -> plan/deep/c.rs -> plan/a.rs"]
        );
    }

    #[test]
    fn a_parent_and_its_child_can_make_a_circle() {
        let tree = Tree::new(&[
            ("execute/mod.rs", "mod a; struct Run; fn f() { a::g() }"),
            ("execute/a.rs", "use super::Run;"),
        ]);
        assert_eq!(
            tree.circles(),
            ["execute/a.rs -> execute/mod.rs -> execute/a.rs"]
        );
    }

    #[test]
    fn declarations_visibilities_and_tests_make_no_circle() {
        let tree = Tree::new(&[
            ("plan/mod.rs", "mod a; mod b; pub use b::B; struct Plan;"),
            ("plan/a.rs", "use super::{B, Plan};"),
            (
                "plan/b.rs",
                "pub(in crate::plan) struct B; #[cfg(test)] use super::a;",
            ),
        ]);
        assert_eq!(tree.circles(), NONE);
    }

    #[test]
    fn effects_are_found_where_they_do_not_belong() {
        for (path, code, effect) in [
            ("plan/deep/a.rs", "use std::{fmt, fs::File};", "std::fs"),
            ("spec/a.rs", "fn f() { Utc::now() }", "::now("),
            ("spec/a.rs", "fn f() { path\n.exists() }", ".exists()"),
            ("plan/a.rs", "async fn f() {}", "async"),
            ("observe/a.rs", "fn f() { host.writer(&lock) }", ".writer()"),
            (
                "input/a.rs",
                "use std::process::{Command};",
                "process::Command",
            ),
        ] {
            let tree = Tree::new(&[(path, code)]);
            assert_eq!(tree.misplaced_effects(), [format!("{path} uses {effect}")]);
        }
    }

    #[test]
    fn effects_are_allowed_where_they_belong() {
        let tree = Tree::new(&[
            (
                "spec/a.rs",
                "use std::net::IpAddr; #[cfg(test)] use std::fs;",
            ),
            ("observe/a.rs", "use std::fs;"),
            ("execute/a.rs", "async fn f() { host.writer(&lock) }"),
        ]);
        assert_eq!(tree.misplaced_effects(), NONE);
    }
}
