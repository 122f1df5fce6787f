//! `outweir import`, and the console's page for it.

mod console;
mod dotnet;
mod formats;
mod go;
mod sentinel;
mod spring;
mod vectors;

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::support::*;

fn data(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(path)
}

fn read(path: &str) -> Vec<u8> {
    std::fs::read(data(path)).unwrap()
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[derive(Debug)]
struct Imported {
    document: Value,
    notes: String,
}

/// Imports files named `1`, `2` and so on.
async fn import(arguments: &[&str], files: &[impl AsRef<[u8]>]) -> Result<Imported, String> {
    let folder = TempDir::new().unwrap();
    let mut command = outweir(folder.path(), &["import", "--format", "json"]);
    command.args(arguments);
    for (name, bytes) in (1..).map(|number: u32| number.to_string()).zip(files) {
        std::fs::write(folder.path().join(&name), bytes).unwrap();
        command.arg(name);
    }
    let output = command.output().await.unwrap();
    let notes = String::from_utf8(output.stderr).unwrap();
    if !output.status.success() {
        assert!(output.stdout.is_empty() && !notes.contains("panicked"), "{notes}");
        return Err(notes);
    }
    Ok(Imported { document: serde_json::from_slice(&output.stdout).unwrap(), notes })
}

async fn import_rules(rules: Value) -> Imported {
    import(&["sentinel"], &[rules.to_string()]).await.unwrap()
}

impl Imported {
    /// One field of each item of a list.
    fn column(&self, list: &str, field: &str) -> Value {
        self.document[list].as_array().into_iter().flatten().map(|i| i[field].clone()).collect()
    }

    fn left_out(&self) -> Vec<&str> {
        self.notes.lines().filter(|line| line.starts_with("left out: ")).collect()
    }
}
