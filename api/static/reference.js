// Swagger UI, on the OpenAPI document that this session may read.
import { ask } from "./service.js";

const answer = await ask("/openapi.json");
if (answer?.ok) SwaggerUIBundle({ dom_id: "#swagger", spec: JSON.parse(answer.text) });
