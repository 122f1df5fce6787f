use axum::Json;

use crate::admin::{
    Problem, Shared,
    explain::{Explanation, Question, answer},
    extract::Params,
};

/// What could govern a call, and which of it would refuse the call now. Nothing is sent.
#[utoipa::path(get, path = "/api/v1/explain", tag = "config", params(Question),
    responses((status = 200, description = "The rules that apply", body = Explanation)))]
pub async fn explain(
    web: Shared,
    Params(question): Params<Question>,
) -> Result<Json<Explanation>, Problem> {
    Ok(Json(answer(&web, &question)?))
}
