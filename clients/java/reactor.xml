<?xml version="1.0" encoding="UTF-8"?>
<!-- Lets the Makefile build the example against this SDK in one run, with nothing installed. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>io.ackgate</groupId>
  <artifactId>reactor</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <modules>
    <module>pom.xml</module>
    <module>../../examples/sink</module>
  </modules>
</project>
