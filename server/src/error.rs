//! Makes the errors that callers are most often given.

use qstate_proto::{ApiError, ErrorCode};

pub fn bad_request(message: impl ToString) -> ApiError {
    ApiError::new(ErrorCode::BadRequest, message.to_string())
}

pub fn conflict(message: impl ToString) -> ApiError {
    ApiError::new(ErrorCode::Conflict, message.to_string())
}

pub fn internal(message: impl ToString) -> ApiError {
    ApiError::new(ErrorCode::Internal, message.to_string())
}

pub fn not_ready(message: impl ToString) -> ApiError {
    ApiError::new(ErrorCode::NotReady, message.to_string())
}

pub fn too_large(message: impl ToString) -> ApiError {
    ApiError::new(ErrorCode::TooLarge, message.to_string())
}
