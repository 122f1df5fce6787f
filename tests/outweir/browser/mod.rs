//! The console in Chromium.

mod finish;
mod forms;
mod import;
mod incident;
mod staying_live;
mod subscribers;
mod traffic_views;
