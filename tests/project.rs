//! The manual, the copies and the layers stay true to the code.

#[path = "project/layers.rs"]
mod layers;
#[path = "project/source.rs"]
mod source;
mod support;

use std::path::PathBuf;
use std::sync::LazyLock;

use layers::Tree;
use support::{Files, project, run};

/// The path and text of each of the project's files that match. At least one must.
fn files(pattern: &str) -> Vec<(PathBuf, String)> {
    let mut found = Vec::new();
    for path in glob::glob(&format!("{}/{pattern}", project().display())).unwrap() {
        let path = path.unwrap();
        let text = std::fs::read_to_string(&path).unwrap();
        found.push((path, text));
    }
    assert!(!found.is_empty(), "nothing matches {pattern}");
    found
}

/// The text of one of the project's files.
fn read(path: &str) -> String {
    std::fs::read_to_string(project().join(path)).unwrap()
}

/// Every page of the manual.
fn manual() -> Vec<(PathBuf, String)> {
    [files("*.md"), files("docs/**/*.md"), files("*/README.md")].concat()
}

/// The files of `src`, read once for all tests.
static SOURCES: LazyLock<Tree> = LazyLock::new(|| {
    let root = project().join("src");
    let sources = files("src/**/*.rs");
    let mut relative = Vec::new();
    for (path, text) in &sources {
        let path = path.strip_prefix(&root).unwrap();
        relative.push((path.to_str().unwrap(), text.as_str()));
    }
    Tree::new(&relative)
});

/// Fails with one breach to a line.
#[track_caller]
fn assert_none(breaches: &[String]) {
    assert!(breaches.is_empty(), "\n{}", breaches.join("\n"));
}

#[test]
fn the_references_are_what_make_docs_writes() {
    let fresh = Files::new(&[]);
    let output = run(&["generate", "docs", fresh.path().to_str().unwrap()]);
    assert_eq!(output.code, 0);
    for page in ["keys.md", "flags.md"] {
        let generated = std::fs::read_to_string(fresh.path().join(page)).unwrap();
        assert!(
            generated == read(&format!("docs/reference/{page}")),
            "run `make docs`"
        );
    }
}

#[test]
fn the_example_steps_are_valid() {
    assert_eq!(run(&["validate", "config-examples", "--strict"]).code, 0);
}

#[test]
fn the_tutorial_shows_the_example_stack() {
    let tutorial = read("docs/first-application.md") + &read("docs/scheduled-jobs.md");
    for (path, text) in files("config-examples/stack/*.yml") {
        let block = format!(
            "```yaml\n# stack/{}\n{text}```",
            path.file_name().unwrap().display()
        );
        assert!(tutorial.contains(&block), "{block}");
    }
}

#[test]
fn the_manuals_links_lead_somewhere() {
    let anchor_of = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase();
        words.replace(' ', "-").replace(['\'', '`', ','], "")
    };
    for (path, page) in manual() {
        for link in page.split("](").skip(1) {
            let link = link.split(')').next().unwrap();
            let (target, anchor) = link.split_once('#').unwrap_or((link, ""));
            let file = if target.is_empty() {
                path.clone()
            } else {
                path.parent().unwrap().join(target)
            };
            assert!(file.exists(), "{}: {link}", path.display());
            if !anchor.is_empty() {
                let text = std::fs::read_to_string(file).unwrap();
                let mut headings = text.lines().filter(|it| it.starts_with("##"));
                assert!(
                    headings.any(|it| anchor_of(it) == anchor),
                    "{}: {link}",
                    path.display()
                );
            }
        }
    }
}

/// A role must work when it is copied alone, so it cannot link to the collection's module.
#[test]
fn the_roles_carry_the_module_and_the_collection_our_version() {
    let module = read("ansible/plugins/modules/container_manage.sh");
    let mut copies = files("ansible/roles/*_manage/library/*");
    copies.retain(|(_, copy)| *copy == module);
    assert_eq!(copies.len(), 2);
    let (major, minor) = (
        env!("CARGO_PKG_VERSION_MAJOR"),
        env!("CARGO_PKG_VERSION_MINOR"),
    );
    assert!(module.contains(&format!("\nmajor={major} minor={minor}\n")));
    let version = format!("version: {}\n", env!("CARGO_PKG_VERSION"));
    assert!(read("ansible/galaxy.yml").contains(&version));
}

#[test]
fn imports_point_one_way() {
    assert_none(&SOURCES.misplaced_imports());
}

#[test]
fn the_planner_and_the_executor_have_no_circle_of_imports() {
    assert_none(&SOURCES.circles());
}

#[test]
fn only_the_layers_meant_for_it_read_and_write() {
    assert_none(&SOURCES.misplaced_effects());
}

#[test]
fn only_drivers_and_readers_ask_for_an_entrys_format() {
    assert_eq!(SOURCES.format_questions(), [""; 0]);
    let asking = Tree::new(&[("plan/holds.rs", "fn f() { it.quadlet(); }")]);
    assert_eq!(asking.format_questions(), ["plan/holds.rs uses .quadlet()"]);
}
