//! Just enough reading of Rust to tell which paths a file names, outside its tests.

use std::sync::LazyLock;

use regex_lite::Regex;

/// Matches comments and literals, and captures each word, `::` and punctuation mark between them.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let alternatives = [
        r"//[^\n]*",
        r"/\*.*?\*/",
        r###"b?r##".*?"##"###,
        r##"b?r#".*?"#"##,
        r#"b?r"[^"]*""#,
        r#""(?:\\.|[^"\\])*""#,
        r"'(?:\\.[^']*|[^'\\])'",
        r"(\w+|::|\S)",
    ];
    Regex::new(&format!("(?s){}", alternatives.join("|"))).unwrap()
});

const CFG_TEST: [&str; 7] = ["#", "[", "cfg", "(", "test", ")", "]"];

/// A module's path from the crate's root, such as `["plan", "holds"]`.
pub type ModulePath = Vec<String>;

/// A path that a file names, in a `use` or anywhere else.
pub struct Mention {
    /// The module that names it: the file's own, or an inline one.
    pub scope: ModulePath,
    /// The path as written, with any enclosing groups spelt out.
    pub segments: Vec<String>,
    /// The name that a `use` gives it.
    pub alias: Option<String>,
}

/// One file of `src`.
pub struct Source {
    /// Its path under `src`.
    pub path: String,
    pub module: ModulePath,
    /// The modules that it declares for tests only.
    pub test_modules: Vec<ModulePath>,
    pub mentions: Vec<Mention>,
    /// Its code without comments, literals and test-only items.
    tokens: Vec<String>,
}

impl Source {
    /// Reads a file. `path` is relative to `src`.
    pub fn new(path: &str, text: &str) -> Self {
        let stem = path.trim_end_matches(".rs").trim_end_matches("/mod");
        let module = match stem {
            "lib" | "main" => Vec::new(),
            _ => stem.split('/').map(str::to_owned).collect(),
        };
        let mut source = Self {
            path: path.to_owned(),
            module,
            test_modules: Vec::new(),
            mentions: Vec::new(),
            tokens: Vec::new(),
        };
        source.read_tokens(&tokenize(text));
        source.read_mentions();
        source
    }

    /// Whether it has this piece of code, however that is spaced.
    pub fn has_code(&self, code: &str) -> bool {
        let wanted = tokenize(code);
        self.tokens.windows(wanted.len()).any(|run| run == wanted)
    }

    /// Whether it names this path, or anything inside it.
    pub fn names(&self, path: &str) -> bool {
        let wanted: Vec<String> = path.split("::").map(str::to_owned).collect();
        self.mentions
            .iter()
            .any(|mention| mention.segments.starts_with(&wanted))
    }

    /// Keeps every token but those of test-only items, and notes the modules among those.
    fn read_tokens(&mut self, mut rest: &[&str]) {
        while let Some(token) = rest.first() {
            if !rest.starts_with(&CFG_TEST) {
                self.tokens.push(token.to_string());
                rest = &rest[1..];
                continue;
            }
            let (item, after) = rest.split_at(item_length(rest));
            if let [.., "mod", name, ";"] = item {
                self.test_modules.push(child(&self.module, name));
            }
            rest = after;
        }
    }

    /// Finds every path, and the inline module that it is in.
    fn read_mentions(&mut self) {
        let tokens: Vec<&str> = self.tokens.iter().map(String::as_str).collect();
        let mut rest = tokens.as_slice();
        // The module of each brace that is open.
        let mut scopes = vec![self.module.clone()];
        while !rest.is_empty() {
            let scope = scopes.last().unwrap().clone();
            rest = match rest {
                ["mod", name, "{", after @ ..] => {
                    scopes.push(child(&scope, name));
                    after
                }
                ["{", after @ ..] => {
                    scopes.push(scope);
                    after
                }
                ["}", after @ ..] => {
                    scopes.pop();
                    after
                }
                // A visibility imports nothing.
                ["pub", "(", ..] => &rest[rest.iter().position(|token| *token == ")").unwrap()..],
                ["use", after @ ..] => read_tree(after, &scope, &[], true, &mut self.mentions),
                [_, "::", ..] => read_tree(rest, &scope, &[], false, &mut self.mentions),
                _ => &rest[1..],
            };
        }
    }
}

/// The path of something inside a module.
pub fn child(module: &[String], name: &str) -> ModulePath {
    let mut path = module.to_vec();
    path.push(name.to_owned());
    path
}

/// The words and punctuation of some code.
fn tokenize(text: &str) -> Vec<&str> {
    let captured = TOKEN.captures_iter(text).filter_map(|found| found.get(1));
    captured.map(|token| token.as_str()).collect()
}

/// How many tokens the first item has: up to its `;` or `}`, or the end of what encloses it.
fn item_length(tokens: &[&str]) -> usize {
    let mut depth = 0;
    for (index, token) in tokens.iter().enumerate() {
        match (*token, depth) {
            (";", 0) | ("}", 1) => return index + 1,
            (")" | "]" | "}", 0) => return index,
            ("(" | "[" | "{", _) => depth += 1,
            (")" | "]" | "}", _) => depth -= 1,
            _ => {}
        }
    }
    tokens.len()
}

/// Reads one path, or a group of them, into `found`. Gives the tokens that follow it.
fn read_tree<'a>(
    tokens: &'a [&'a str],
    scope: &[String],
    prefix: &[String],
    is_use: bool,
    found: &mut Vec<Mention>,
) -> &'a [&'a str] {
    let (name, alias, rest) = match tokens {
        ["{", group @ ..] => {
            let mut rest = group;
            while rest[0] != "}" {
                rest = read_tree(rest, scope, prefix, is_use, found);
                rest = rest.strip_prefix(&[","]).unwrap_or(rest);
            }
            return &rest[1..];
        }
        [name, "::", rest @ ..] => {
            return read_tree(rest, scope, &child(prefix, name), is_use, found);
        }
        [name, "as", alias, rest @ ..] => (name, alias, rest),
        [name, rest @ ..] => (name, name, rest),
        [] => return tokens,
    };
    found.push(Mention {
        scope: scope.to_vec(),
        segments: child(prefix, name),
        alias: is_use.then(|| alias.to_string()),
    });
    rest
}
