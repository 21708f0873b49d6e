//! AdmissionReviews, as the handlers take and answer them.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, Patch, PatchOperation, RemoveOperation};
use kube::Resource;
use kube::core::DynamicObject;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

pub type Answer = Json<AdmissionReview<DynamicObject>>;

/// The request of a review about a `T`.
pub struct Review<T: Resource>(pub AdmissionRequest<T>);

type Rejection = (StatusCode, String);

impl<T: Resource + DeserializeOwned, S: Send + Sync> FromRequest<S> for Review<T> {
    type Rejection = Rejection;

    async fn from_request(request: Request, state: &S) -> Result<Self, Rejection> {
        let body = Bytes::from_request(request, state).await;
        Self::parse(&body.map_err(|error| (error.status(), error.body_text()))?)
    }
}

impl<T: Resource + DeserializeOwned> Review<T> {
    pub fn parse(body: &[u8]) -> Result<Self, Rejection> {
        let review = Json::<AdmissionReview<T>>::from_bytes(body);
        let Json(review) = review.map_err(|error| (error.status(), error.body_text()))?;
        review
            .try_into()
            .map(Self)
            .map_err(|_| (StatusCode::BAD_REQUEST, "the review has no request".into()))
    }
}

impl<T: Resource> Review<T> {
    pub fn namespace(&self) -> &str {
        self.0.namespace.as_deref().unwrap_or("")
    }

    pub fn allowed(&self) -> AdmissionResponse {
        AdmissionResponse::from(&self.0)
    }

    fn refused(&self, message: impl ToString) -> AdmissionResponse {
        let mut response = self.allowed().deny(message);
        response.result.code = StatusCode::FORBIDDEN.as_u16();
        response
    }

    /// Allows the request, unless there is a refusal.
    pub fn answer(&self, refusal: Option<String>) -> Answer {
        self.answer_with_patch(refusal.map_or(Ok(Vec::new()), Err))
    }

    /// The same, with the status by which a PodDisruptionBudget has a drain try again.
    pub fn put_off(&self, refusal: Option<String>) -> Answer {
        let Some(refusal) = refusal else {
            return self.answer(None);
        };
        let mut response = self.refused(refusal);
        response.result.code = StatusCode::TOO_MANY_REQUESTS.as_u16();
        Json(response.into_review())
    }

    /// Allows the request with these changes to its object, or refuses it.
    pub fn answer_with_patch(&self, patch: Result<Vec<PatchOperation>, impl ToString>) -> Answer {
        let response = match patch {
            Ok(patch) if patch.is_empty() => self.allowed(),
            Ok(patch) => self
                .allowed()
                .with_patch(Patch(patch))
                .unwrap_or_else(|error| self.refused(error)),
            Err(refusal) => self.refused(refusal),
        };
        Json(response.into_review())
    }
}

pub fn set(path: &[&str], value: impl Serialize) -> PatchOperation {
    PatchOperation::Add(AddOperation {
        path: PointerBuf::from_tokens(path.iter().copied()),
        value: json!(value),
    })
}

pub fn remove(path: &[&str]) -> PatchOperation {
    PatchOperation::Remove(RemoveOperation {
        path: PointerBuf::from_tokens(path.iter().copied()),
    })
}
