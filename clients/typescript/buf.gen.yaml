version: v2
clean: true
inputs:
  - directory: ../../proto
    paths:
      - ../../proto/ackgate/v1/publisher.proto
      - ../../proto/ackgate/v1/worker.proto
plugins:
  - local: node_modules/.bin/protoc-gen-ts_proto
    out: src/gen
    opt:
      - annotateFilesWithVersion=false
      - comments=false
      - forceLong=bigint
      - importSuffix=.js
      - outputJsonMethods=false
      - outputPartialMethods=false
      - outputServices=grpc-js
      - useDate=false
