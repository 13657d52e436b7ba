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
    [files("README.md"), files("docs/*.md"), files("*/README.md")].concat()
}

/// The text of each of the manual's fenced blocks in this language.
fn blocks(language: &str) -> Vec<String> {
    let mut found = Vec::new();
    for (_, page) in manual() {
        for block in page.split("```").skip(1).step_by(2) {
            if let Some(text) = block.strip_prefix(&format!("{language}\n")) {
                found.push(text.to_owned());
            }
        }
    }
    found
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
            generated == read(&format!("docs/{page}")),
            "run `make docs`"
        );
    }
}

#[test]
fn the_manuals_commands_are_accepted() {
    let script = blocks("sh").concat();
    let commands: Vec<&str> = script
        .lines()
        .map(|line| line.trim_start_matches("sudo "))
        .filter_map(|line| line.strip_prefix("container-manage "))
        .collect();
    assert!(commands.len() > 5);
    for command in commands {
        let without_comment = command.split(" #").next().unwrap();
        let mut words: Vec<&str> = without_comment.split_whitespace().collect();
        // With a socket that does not exist, one that needs a node gets as far as looking for it.
        words.extend(["--podman-socket", "/no/such/socket"]);
        // A real run would take the lock first.
        if ["apply", "pull", "rollback", "prune"].contains(&words[0]) && !words.contains(&"--check")
        {
            words.push("--check");
        }
        let output = run(&words);
        assert_ne!(output.code, 2, "{command}: {}", output.stderr);
    }
}

#[test]
fn the_manuals_definitions_are_valid_and_its_graph_is_real() {
    let mut definitions = blocks("yaml");
    definitions.retain(|block| block.starts_with("# "));
    assert!(!definitions.is_empty());
    // Each takes its place in the example stack, in the order of the manual.
    let stack = Files::new(&[]);
    let example = project().join("config-examples/stack");
    for (path, text) in files("config-examples/stack/**/*.*") {
        stack.write(path.strip_prefix(&example).unwrap().to_str().unwrap(), text);
    }
    for definition in definitions {
        let (heading, _) = definition.split_once('\n').unwrap();
        stack.write(&heading[2..], &definition);
        let output = stack.run("validate", &["--strict"]);
        assert_eq!(output.code, 0, "{definition}{}", output.stderr);
    }
    let graph = run(&["graph", "config-examples"]).stdout;
    let session = format!("$ container-manage graph config-examples\n{graph}");
    assert!(blocks("console").contains(&session));
    assert_eq!(run(&["validate", "config-examples", "--strict"]).code, 0);
}

#[test]
fn the_tutorial_shows_the_example_stack() {
    let tutorial = read("docs/stacks.md");
    for (path, text) in files("config-examples/stack/*.yml") {
        let block = format!(
            "```yaml\n# {}\n{text}```",
            path.file_name().unwrap().display()
        );
        assert!(tutorial.contains(&block), "{block}");
    }
}

#[test]
fn the_manuals_links_lead_somewhere() {
    for (path, page) in manual() {
        for link in page.split("](").skip(1) {
            let target = link.split([')', '#']).next().unwrap();
            let file = path.parent().unwrap().join(target);
            assert!(file.exists(), "{}: {target}", path.display());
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
