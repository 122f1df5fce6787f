use std::sync::Arc;

use axum::{Extension, RequestPartsExt, extract::FromRequestParts, response::Response};
use http::request::Parts;
use serde_json::Value;

use super::{link::local_path, list::PAGE_ROWS, page::Chrome};
use crate::admin::{Problem, Web, collection::Collection, guard::User};

/// The context of a request for one of a collection's pages: the list, a form or a deletion.
pub struct Section {
    pub web: Arc<Web>,
    pub user: User,
    pub collection: Collection,
}

impl FromRequestParts<Arc<Web>> for Section {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, web: &Arc<Web>) -> Result<Self, Response> {
        let (user, Extension(collection)) = parts.extract().await?;
        Ok(Self { web: web.clone(), user, collection })
    }
}

impl Section {
    pub fn check_read(&self) -> Result<(), Problem> {
        self.collection.check_read(&self.user.author)
    }

    pub fn check_write(&self) -> Result<(), Problem> {
        self.collection.check_write(&self.user.author)
    }

    /// Returns an item's current fields.
    pub fn get(&self, name: &str) -> Result<Value, Problem> {
        self.collection.get(&self.web.control.snapshot(), name)
    }

    pub fn chrome(&self) -> Chrome {
        Chrome::new(&self.web, &self.user, Some(self.collection.slug()))
    }

    /// The page to open after an edit: `back`, or else the list page that contains the item.
    pub fn page_after(&self, back: &str, name: &str) -> String {
        if let Some(back) = local_path(back) {
            return back.into();
        }
        let snapshot = self.web.control.snapshot();
        let place = self.collection.names(&snapshot).partition_point(|other| *other < name);
        match place / PAGE_ROWS {
            0 => format!("/{}", self.collection.slug()),
            page => format!("/{}?page={page}", self.collection.slug()),
        }
    }
}
