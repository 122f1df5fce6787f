use std::path::PathBuf;

use clap::Args;

use super::{
    Error,
    document_file::{FormatName, write_document},
    print,
    server::Server,
};

#[derive(Args)]
pub struct Export {
    /// Where to write it; - is standard output
    #[arg(default_value = "-")]
    file: PathBuf,
    /// [default: json if the file ends in .json, else toml]
    #[arg(long, ignore_case = true)]
    format: Option<FormatName>,
    #[command(flatten)]
    server: Server,
}

impl Export {
    pub async fn run(self) -> Result<(), Error> {
        let document = self.server.get("config", &[]).await?;
        let text = write_document(document, FormatName::or_of_file(self.format, &self.file))?;
        if self.file.as_os_str() == "-" {
            return print(&text);
        }
        std::fs::write(&self.file, text)
            .map_err(|error| format!("cannot write {}: {error}", self.file.display()).into())
    }
}
