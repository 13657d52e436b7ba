//! Large input. The tests count what is printed and suggested, and to compare each name with every
//! other, or to read a file again for each of its mistakes, would take many minutes.

mod support;

use support::Files;

/// The number of definitions in a step.
const SIZE: usize = 5000;

fn name(number: usize) -> String {
    format!("entry{number:05}")
}

/// A step whose every file has an image, and the further keys that `keys` gives for its number.
fn step(keys: impl Fn(usize) -> String) -> Files {
    let files = Files::new(&[]);
    for number in 0..SIZE {
        let text = format!(r#"{{"image": "a", {}}}"#, keys(number));
        files.write(&format!("{}.json", name(number)), text);
    }
    files
}

#[test]
fn a_long_chain_of_jobs_with_many_services_behind_it_is_drawn_in_bounded_lines() {
    let files = step(|number| {
        if number == 0 {
            r#""restart": "always""#.to_owned()
        } else if number <= SIZE / 2 {
            format!(r#""detach": false, "after": "{}""#, name(number - 1))
        } else {
            format!(r#""restart": "always", "after": "{}""#, name(SIZE / 2))
        }
    });
    let drawn = files.run("graph", &[]).stdout;
    assert_eq!(drawn.lines().count(), 2 + SIZE);
    assert!(drawn.lines().all(|line| line.len() < 130));
    assert!(drawn.contains("\n    entry00025 (job) <- entry00024 (success)\n"));
}

#[test]
fn a_pattern_brings_along_a_long_chain_of_handlers() {
    let files = step(|number| {
        if number == 0 {
            r#""handler": true"#.to_owned()
        } else {
            format!(r#""handler": true, "notify": "{}""#, name(number - 1))
        }
    });
    let last = name(SIZE - 1);
    let drawn = files.run("graph", &["--format=dot", "--pattern", &last]);
    assert_eq!(drawn.stdout.matches("label=notify").count(), SIZE - 1);
}

#[test]
fn every_unknown_name_is_reported_and_the_first_few_get_a_suggestion() {
    let files = step(|number| format!(r#""after": "{}x""#, name(number)));
    let overrides: Vec<String> = (0..SIZE)
        .map(|number| format!(r#""{}y": {{"user": "a"}}"#, name(number)))
        .collect();
    files.write(".overrides.json", format!("{{{}}}", overrides.join(",")));
    let path = files.path().join(".overrides.json");
    let output = files.run("validate", &["--overrides", path.to_str().unwrap()]);
    assert_eq!(output.stdout, format!("Not valid: {} errors.\n", 2 * SIZE));
    assert_eq!(output.stderr.matches("did you mean").count(), 2 * 20);
}

#[test]
fn one_file_lists_a_hundred_mistakes_and_counts_the_rest() {
    let mut text = "image: a\nafter:\n".to_owned();
    for number in 0..50_000 {
        text += &format!("- {}\n", name(number));
    }
    let output = Files::new(&[("a.yml", &text)]).run("validate", &[]);
    assert_eq!(output.stderr.matches("this step has no").count(), 100);
    output.assert_says(2, "the list of this file's mistakes omits 49900");
}
