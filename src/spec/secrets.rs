//! Keeps environment values and terminal controls out of what is shown.

use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

use super::search::covered_ranges;

/// Stands in for a value that is not shown.
pub const HIDDEN: &str = "***";

/// Shorter values, such as `1` or `no`, would blot out ordinary text.
pub const SHORTEST_MASKED: usize = 4;
const MAX_LINES: usize = 20;
const MAX_LINE_LENGTH: usize = 400;

/// Whether environment values may be shown, as `--show-secrets` decides.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Secrets {
    #[default]
    Hidden,
    Shown,
}

impl Secrets {
    /// Replaces each of `values` in `text` with [`HIDDEN`], in one pass.
    ///
    /// Each line of a value is hidden by itself, since logs split a value at its line breaks.
    /// Values that overlap in the text are hidden as one.
    pub fn mask(self, text: &str, values: &[String]) -> String {
        if self == Self::Shown {
            return text.to_owned();
        }
        let parts = values
            .iter()
            .flat_map(|value| value.lines())
            .map(str::trim)
            .filter(|part| part.len() >= SHORTEST_MASKED);
        let mut masked = String::with_capacity(text.len());
        let mut copied = 0;
        for secret in covered_ranges(parts, text) {
            masked.push_str(&text[copied..secret.start]);
            masked.push_str(HIDDEN);
            copied = secret.end;
        }
        masked.push_str(&text[copied..]);
        masked
    }

    /// Hides the passwords in a volume's options, such as `username=u,password=p`, and in a URL.
    pub fn mask_options(self, options: &str) -> String {
        // CIFS spells a comma in a password as two.
        static OPTION: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"([\w.-]+)=((?:[^,]|,,)*)").expect("it is valid"));
        static LOGIN: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(://[^/:@]*:)[^/]*(@)|(\buser(?:name)?=[^,%]*%)[^,]*")
                .expect("it is valid")
        });
        if self == Self::Shown {
            return options.to_owned();
        }
        let masked = OPTION.replace_all(options, |option: &Captures<'_>| {
            let (name, value) = (&option[1], &option[2]);
            match name {
                _ if names_a_password(name) => format!("{name}={HIDDEN}"),
                "o" => format!("o={}", self.mask_options(value.trim_start_matches("o="))),
                _ => option[0].to_owned(),
            }
        });
        let replacement = format!("${{1}}${{3}}{HIDDEN}${{2}}");
        LOGIN.replace_all(&masked, replacement).into_owned()
    }

    /// Hides the passwords that a command or a script in it names as such: `--requirepass p`, `DB_PASSWORD=p`, or a
    /// URL's. A path or a variable in that place is no secret.
    pub fn mask_command(self, words: &mut [String]) {
        const NAME: &str =
            r"[\w.-]*(?i:password|passwd|pass|secret|token|(?:api|secret|master)[_-]?key)";
        const VALUE: &str = r#"'[^']+'|"[^"$][^"]*"|[^\s'"$/-][^\s;&|]*"#;
        static FLAG: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(&format!("^-{NAME}$")).expect("it is valid"));
        static PAIR: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(&format!("^(-{NAME}=)[^$/].*$")).expect("it is valid"));
        static WITHIN: LazyLock<Regex> = LazyLock::new(|| {
            let login = r"(://[^\s/:@]*:)[^\s/$][^\s/]*(@)";
            Regex::new(&format!(r"((?:^|\s)-{NAME} +|{NAME}=)(?:{VALUE})|{login}"))
                .expect("it is valid")
        });
        if self == Self::Shown {
            return;
        }
        let replacement = format!("${{1}}${{2}}{HIDDEN}${{3}}");
        let mut follows_flag = false;
        for word in words {
            let is_value = follows_flag && !word.starts_with(['-', '/', '$']);
            follows_flag = FLAG.is_match(word);
            *word = match (is_value, PAIR.is_match(word)) {
                (true, _) => HIDDEN.to_owned(),
                (_, true) => PAIR.replace(word, &replacement).into_owned(),
                _ => WITHIN.replace_all(word, &replacement).into_owned(),
            };
        }
    }

    /// The last lines of a container's output, fit to be shown.
    pub fn last_lines(self, output: &str, values: &[String]) -> Vec<String> {
        let masked = self.mask(output, values);
        let lines: Vec<&str> = masked
            .lines()
            .filter(|line| !line.trim().is_empty())
            .collect();
        let mut shown = Vec::new();
        for line in &lines[lines.len().saturating_sub(MAX_LINES)..] {
            let start: String = line.chars().take(MAX_LINE_LENGTH).collect();
            shown.push(printable(&start));
        }
        shown
    }
}

/// Whether an option with this name is likely to hold a password.
pub fn names_a_password(option: &str) -> bool {
    let option = option.to_ascii_lowercase();
    let words = ["pass", "pwd", "secret", "token", "key"];
    words.iter().any(|word| option.contains(word))
}

/// Whether a character could move the cursor or reorder the text around it.
pub fn is_terminal_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Text as one line that a terminal only displays.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if c == '\t' {
            out.push(' ');
        } else if is_terminal_control(c) {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
    }
    out
}

/// As [`printable`], but keeps the line breaks, and ends the last line with one.
pub fn printable_lines(text: &str) -> String {
    text.lines().map(|line| printable(line) + "\n").collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volumes_passwords_are_hidden_and_its_other_options_are_not() {
        for (options, expected) in [
            (
                "user=u,password=a=b,,c,vers=3",
                "user=u,password=***,vers=3",
            ),
            ("o=pass=p,ro", "o=pass=***,ro"),
            ("name=admin,Secret=AQ==", "name=admin,Secret=***"),
            ("username=u%p,ro", "username=u%***,ro"),
            ("https://u:p@a@host/dav", "https://u:***@host/dav"),
            ("addr=10.0.0.1,rw", "addr=10.0.0.1,rw"),
        ] {
            assert_eq!(Secrets::Hidden.mask_options(options), expected);
            assert_eq!(Secrets::Shown.mask_options(options), options);
        }
    }

    #[test]
    fn a_commands_passwords_are_hidden_and_its_other_words_are_not() {
        for (command, expected) in [
            (
                "redis|--requirepass|p|--port|1",
                "redis|--requirepass|***|--port|1",
            ),
            ("run|--db-password=a b;c|now", "run|--db-password=***|now"),
            (
                "sh|-c|DB_PASS='a b' run --token t; ls",
                "sh|-c|DB_PASS=*** run --token ***; ls",
            ),
            (
                "migrate|postgres://u:p@a@db/shop",
                "migrate|postgres://u:***@db/shop",
            ),
            ("run|--secret|/run/s|--pass=$P|--no-password|-v", ""),
            ("run|--password-file=f|--key|k|http://db:80/a@b", ""),
            ("sh|-c|PASS=\"$P\" run --password --verbose", ""),
        ] {
            let masked = |secrets: Secrets| {
                let mut words = Vec::from_iter(command.split('|').map(str::to_owned));
                secrets.mask_command(&mut words);
                words.join("|")
            };
            assert_eq!(
                masked(Secrets::Hidden),
                if expected.is_empty() {
                    command
                } else {
                    expected
                }
            );
            assert_eq!(masked(Secrets::Shown), command);
        }
    }

    #[test]
    fn no_part_of_a_value_is_left() {
        let values = ["abcd", "cdefgh", "no", "première\n  seconde"].map(str::to_owned);
        for (text, expected) in [
            ("no abcd, abcdabcd", "no ***, ******"),
            ("<abcdefgh>", "<***>"),
            ("1: première 2: seconde", "1: *** 2: ***"),
        ] {
            assert_eq!(Secrets::Hidden.mask(text, &values), expected);
            assert_eq!(Secrets::Shown.mask(text, &values), text);
        }
    }
}
