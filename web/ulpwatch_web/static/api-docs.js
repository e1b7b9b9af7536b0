SwaggerUIBundle({ url: "/openapi.json", dom_id: "#api-docs", validatorUrl: null, deepLinking: true });
