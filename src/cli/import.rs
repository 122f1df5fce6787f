use std::{
    io::{self, Write},
    num::NonZeroU32,
    path::{Path, PathBuf},
};

use clap::{Args, Subcommand};

use super::{
    Error,
    document_file::{FormatName, write_document},
    examples, input, print,
};
use crate::{
    config::reading,
    import::{self, File, Interface, Options},
};

#[derive(Args)]
pub struct Import {
    #[command(subcommand)]
    source: Source,
    /// How many processes had these limits each; the limits are multiplied by it
    #[arg(long, global = true, default_value = "1", value_name = "N")]
    instances: NonZeroU32,
    /// Make every flow rule a shadow, which only counts what it would refuse
    #[arg(long, global = true)]
    shadow: bool,
    /// [default: toml]
    #[arg(long, global = true, ignore_case = true)]
    format: Option<FormatName>,
}

#[derive(Subcommand)]
enum Source {
    /// The rules of Sentinel for Java or for Go
    #[command(after_help = examples::IMPORT)]
    Sentinel {
        /// JSON from a file source, Nacos or the dashboard; - is standard input
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// The connectionManagement section of .NET Framework
    #[command(after_help = examples::IMPORT)]
    Dotnet {
        /// An app.config or a web.config; - is standard input
        file: PathBuf,
    },
}

impl Import {
    pub fn run(self) -> Result<(), Error> {
        let options = Options {
            instances: self.instances,
            shadow: self.shadow,
            interface: Interface::Command,
        };
        let imported = match &self.source {
            Source::Sentinel { files } => {
                let files: Result<Vec<_>, _> = files.iter().map(|path| read(path)).collect();
                import::sentinel(&files?, options)?
            }
            Source::Dotnet { file } => import::dotnet(&read(file)?, options)?,
        };
        let format = FormatName::or_of_file(self.format, Path::new("-"));
        print(&write_document(imported.document, format)?)?;
        let notes: String = imported.notes.iter().map(|note| format!("{note}\n")).collect();
        let _ = io::stderr().write_all(notes.as_bytes());
        Ok(())
    }
}

fn read(path: &Path) -> Result<File, Error> {
    Ok(File { bytes: input::read(path, reading::Source::MAX_BYTES)?, name: input::name(path) })
}
