//! Runs the binary on files in a temporary directory.
#![allow(dead_code, reason = "each test program uses a part")]

use std::path::Path;
use std::process::Command;

/// The program under test.
pub const BINARY: &str = env!("CARGO_BIN_EXE_container-manage");

/// The root of the repository.
pub fn project() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// How a run of the program ended, and what it printed.
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Standard output, which must be JSON.
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|_| panic!("not JSON: {}{}", self.stdout, self.stderr))
    }

    /// Asserts the exit code, and that standard error has this text.
    #[track_caller]
    pub fn assert_says(&self, code: i32, text: &str) {
        let stderr = &self.stderr;
        assert!(stderr.contains(text), "{text} is not in:\n{stderr}");
        assert_eq!(self.code, code, "{stderr}");
    }
}

/// Runs the program from the root of the repository, without colour.
pub fn run(arguments: &[&str]) -> Output {
    let output = Command::new(BINARY)
        .args(arguments)
        .current_dir(project())
        .env("NO_COLOR", "1")
        .output()
        .unwrap();
    Output {
        code: output.status.code().unwrap(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

/// A temporary directory of definitions.
pub struct Files(tempfile::TempDir);

impl Files {
    /// Makes a directory with these files, each a relative path and its text.
    pub fn new(files: &[(&str, &str)]) -> Self {
        let directory = Self(tempfile::tempdir().unwrap());
        for (name, text) in files {
            directory.write(name, text);
        }
        directory
    }

    /// Adds or replaces a file.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    /// Where the directory is.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Runs `COMMAND DIRECTORY ARGUMENTS...`.
    pub fn run(&self, command: &str, arguments: &[&str]) -> Output {
        run(&[&[command, self.path().to_str().unwrap()], arguments].concat())
    }
}
