// Draws the API's reference. "Try it out" uses the token given to "Authorize", or else the login.
"use strict";

function withCsrf(request) {
  const csrf = document.querySelector("header [name=csrf]");
  if (csrf) request.headers["X-CSRF-Token"] = csrf.value;
  return request;
}

SwaggerUIBundle({
  url: "/openapi.json",
  dom_id: "#api-docs",
  validatorUrl: null,
  deepLinking: true,
  requestInterceptor: withCsrf,
  showMutatedRequest: false,
});
