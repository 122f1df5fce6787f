//! `serve --demo`: mock vendors on loopback, and generated traffic through the real gateway.

mod limits;
mod traffic;
mod vendor;

use std::path::PathBuf;

use tempfile::TempDir;
use tokio::task::JoinSet;

use self::{limits::RateLimits, vendor::Vendor};
use super::Error;
use crate::config::{
    Document,
    reading::{Format, Source},
};

fn mocks() -> [(&'static str, Vendor); 3] {
    [
        ("ACQUIRER", Vendor { usual_ms: 160, fails_one_in: 1500, limits: None }),
        ("MODELS", Vendor { usual_ms: 450, fails_one_in: 25, limits: Some(RateLimits::default()) }),
        ("CATALOG", Vendor { usual_ms: 25, fails_one_in: 40, limits: None }),
    ]
}

pub struct Demo {
    folder: TempDir,
    config: String,
    _vendors: JoinSet<()>,
    traffic: JoinSet<()>,
}

impl Demo {
    pub async fn start() -> Result<Self, Error> {
        let mut config = include_str!("config.toml").to_owned();
        let mut vendors = JoinSet::new();
        for (placeholder, vendor) in mocks() {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
            config = config.replace(placeholder, &listener.local_addr()?.to_string());
            vendors.spawn(vendor.serve(listener));
        }
        let folder = TempDir::with_prefix("outweir-demo-")?;
        Ok(Self { folder, config, _vendors: vendors, traffic: JoinSet::new() })
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().to_owned()
    }

    pub fn document(&self) -> Result<Document, Error> {
        Ok(Document::read(&Source::parse(self.config.as_bytes(), Format::Toml)?.value)?)
    }

    pub fn generate_traffic(&mut self, gateway: &str) -> Result<(), Error> {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        // The port is this process's own and nothing sent is secret, whatever name the certificate has.
        let client = client.tls_danger_accept_invalid_certs(true).build()?;
        for flow in traffic::FLOWS {
            self.traffic.spawn(flow.run(client.clone(), gateway.to_owned()));
        }
        Ok(())
    }

    pub fn stop_traffic(&mut self) {
        self.traffic.abort_all();
    }
}
