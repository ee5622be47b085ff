openapi: 3.0.3
info:
  title: levee serve
  version: "1"
  description: The results of SQL queries, through a read-through cache and within each database's budget.
  license: {name: MIT}
servers:
  - url: /
security:
  - bearer: []
  - basic: []
  - {} # a gateway on loopback may have no token

paths:
  /v1/{cache}/{key}:
    parameters:
      - $ref: '#/components/parameters/cache'
      - name: key
        in: path
        required: true
        description: A key of several parts takes one more path segment for each further part.
        schema: {type: string}
    get:
      operationId: read
      summary: Read one key
      parameters: &reading
        - $ref: '#/components/parameters/cacheControl'
        - $ref: '#/components/parameters/ifNoneMatch'
        - $ref: '#/components/parameters/priority'
        - $ref: '#/components/parameters/tenant'
      responses: &read
        '200': {$ref: '#/components/responses/value'}
        '304': {$ref: '#/components/responses/notModified'}
        '400': {$ref: '#/components/responses/badRequest'}
        '401': {$ref: '#/components/responses/unauthorized'}
        '403': {$ref: '#/components/responses/forbidden'}
        '404': {$ref: '#/components/responses/notFound'}
        '502': {$ref: '#/components/responses/originFailed'}
        '503': {$ref: '#/components/responses/unavailable'}
        '504': {$ref: '#/components/responses/timeout'}
    delete:
      operationId: invalidate
      summary: Invalidate one key in every gateway
      responses: &invalidated
        '202': {$ref: '#/components/responses/deferred'}
        '204': {$ref: '#/components/responses/invalidated'}
        '400': {$ref: '#/components/responses/badRequest'}
        '401': {$ref: '#/components/responses/unauthorized'}
        '403': {$ref: '#/components/responses/forbidden'}
        '404': {$ref: '#/components/responses/notFound'}
        '503': {$ref: '#/components/responses/unavailable'}

  /v1/{cache}/{first}/{second}:
    parameters:
      - $ref: '#/components/parameters/cache'
      - {name: first, in: path, required: true, schema: {type: string}}
      - {name: second, in: path, required: true, schema: {type: string}}
    get:
      operationId: readTwoParts
      summary: Read one key of two parts
      parameters: *reading
      responses: *read
    delete:
      operationId: invalidateTwoParts
      summary: Invalidate one key of two parts
      responses: *invalidated

  /v1/{cache}:
    parameters:
      - $ref: '#/components/parameters/cache'
    get:
      operationId: readBatch
      summary: Read several keys
      description: If every valid key fails, the answer is the error of one of them.
      parameters:
        - name: key
          in: query
          required: true
          description: A key of several parts is written as in a path, such as acme/kettle.
          schema: {type: array, minItems: 1, maxItems: 100, items: {type: string}}
        - $ref: '#/components/parameters/cacheControl'
        - $ref: '#/components/parameters/ifNoneMatch'
        - $ref: '#/components/parameters/priority'
        - $ref: '#/components/parameters/tenant'
      responses:
        '200': {$ref: '#/components/responses/batch'}
        '304': {$ref: '#/components/responses/notModified'}
        '400': {$ref: '#/components/responses/badRequest'}
        '401': {$ref: '#/components/responses/unauthorized'}
        '403': {$ref: '#/components/responses/forbidden'}
        '404': {$ref: '#/components/responses/notFound'}
        '502': {$ref: '#/components/responses/originFailed'}
        '503': {$ref: '#/components/responses/unavailable'}
        '504': {$ref: '#/components/responses/timeout'}
    delete:
      operationId: invalidateBatch
      summary: Invalidate keys and tags, or with no query the whole cache
      description: It takes 1,000 keys and tags in all. If some are invalid, the answer is 400 and the others are still invalidated.
      parameters:
        - {name: key, in: query, schema: {type: array, maxItems: 1000, items: {type: string}}}
        - {name: tag, in: query, schema: {type: array, maxItems: 1000, items: {type: string}}}
      responses: *invalidated

  /v1/_tags/{tag}:
    delete:
      operationId: invalidateTag
      summary: Invalidate every value that has a tag, in all caches
      parameters:
        - {name: tag, in: path, required: true, schema: {type: string}}
      responses: &tagsInvalidated
        '202': {$ref: '#/components/responses/deferred'}
        '204': {$ref: '#/components/responses/invalidated'}
        '400': {$ref: '#/components/responses/badRequest'}
        '401': {$ref: '#/components/responses/unauthorized'}
        '403': {$ref: '#/components/responses/forbidden'}
        '503': {$ref: '#/components/responses/unavailable'}

  /v1/_tags:
    delete:
      operationId: invalidateTags
      summary: Invalidate several tags
      parameters:
        - {name: tag, in: query, required: true, schema: {type: array, minItems: 1, maxItems: 1000, items: {type: string}}}
      responses: *tagsInvalidated

  /healthz:
    get:
      operationId: health
      summary: Say that the gateway runs, whatever the state of Redis and the databases
      security: []
      responses:
        '200': {description: It runs., content: {text/plain: {schema: {type: string}}}}

  /metrics:
    get:
      operationId: metrics
      summary: Give metrics for Prometheus
      responses:
        '200': {description: The metrics., content: {text/plain: {schema: {type: string}}}}
        '401': {$ref: '#/components/responses/unauthorized'}
        '403': {$ref: '#/components/responses/forbidden'}

components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
    basic: {type: http, scheme: basic, description: 'Any user, with the token as the password.'}

  parameters:
    cache: {name: cache, in: path, required: true, description: A name under caches in the config., schema: {type: string}}
    cacheControl:
      name: Cache-Control
      in: header
      description: Any of no-cache, max-age=SECONDS, max-stale, must-revalidate and only-if-cached.
      schema: {type: string}
    ifNoneMatch: {name: If-None-Match, in: header, description: An ETag of an earlier answer., schema: {type: string}}
    priority:
      name: Levee-Priority
      in: header
      description: Whose load goes first when loads queue.
      schema: {type: string, enum: [batch, normal, critical]}
    tenant:
      name: Levee-Tenant
      in: header
      description: Queued loads of one priority are served in turn, tenant by tenant. It does not change the result.
      schema: {type: string, maxLength: 256}

  responses:
    value:
      description: The key's row, or its rows.
      headers:
        ETag: {required: true, schema: {type: string}}
        Age: {required: true, description: Seconds since its load began., schema: {type: integer, minimum: 0}}
        Cache-Status:
          required: true
          schema:
            type: string
            enum: [levee; hit; detail=local, levee; hit; detail=redis, levee; hit; detail=stale, levee; fwd=miss]
      content: {application/json: {schema: {$ref: '#/components/schemas/Value'}}}
    batch:
      description: Each key, as it was written, in exactly one of three fields.
      headers:
        ETag: {description: 'Absent if a key has failed, or the answer is very large.', schema: {type: string}}
      content: {application/json: {schema: {$ref: '#/components/schemas/Batch'}}}
    notModified:
      description: The answer has the ETag in If-None-Match.
      headers:
        ETag: {required: true, schema: {type: string}}
    invalidated: {description: Redis has taken the invalidation.}
    deferred: {description: 'Redis is away. This gateway has dropped the values, and tells the others when it is back.'}
    badRequest:
      description: invalid_key, invalid_tag or bad_request.
      content: &error {application/json: {schema: {$ref: '#/components/schemas/Error'}}}
    unauthorized:
      description: 'unauthorized: the token is missing or wrong.'
      headers:
        WWW-Authenticate: {required: true, schema: {type: string}}
      content: *error
    forbidden: {description: forbidden_host or read_only., content: *error}
    notFound: {description: 'not_found if the key has no row, or unknown_cache.', content: *error}
    originFailed: {description: 'origin_failed: the query failed.', content: *error}
    unavailable:
      description: overloaded or shutting_down.
      headers:
        Retry-After: {required: true, schema: {type: integer}}
      content: *error
    timeout: {description: 'origin_timeout, or not_cached for a request with only-if-cached.', content: *error}

  schemas:
    Row: {type: object, description: One property for each column of the query., additionalProperties: true}
    Value:
      oneOf:
        - $ref: '#/components/schemas/Row'
        - {type: array, items: {$ref: '#/components/schemas/Row'}}
    Batch:
      type: object
      required: [values, not_found, failed]
      properties:
        values: {type: object, additionalProperties: {$ref: '#/components/schemas/Value'}}
        not_found: {type: array, items: {type: string}}
        failed: {type: object, additionalProperties: {$ref: '#/components/schemas/Error'}}
    Error:
      type: object
      required: [status, error, message]
      properties:
        status: {type: integer}
        message: {type: string}
        error:
          type: string
          enum: [invalid_key, invalid_tag, bad_request, unauthorized, forbidden_host, read_only, not_found, unknown_cache,
            method_not_allowed, origin_failed, overloaded, shutting_down, origin_timeout, not_cached]
