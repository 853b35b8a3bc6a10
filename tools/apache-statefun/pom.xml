<!-- Apache StateFun on Flink, which the benchmark runs under -apache. scripts/install-jars.sh copies its jars to .tools/apache-statefun. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>statefun</groupId>
  <artifactId>benchmark-peer</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <properties>
    <!-- The Flink that this StateFun is built on. It calls a method that Flink 1.18 lacks. -->
    <flink.version>1.16.2</flink.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.flink</groupId>
      <artifactId>flink-clients</artifactId>
      <version>${flink.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.flink</groupId>
      <artifactId>flink-streaming-java</artifactId>
      <version>${flink.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.flink</groupId>
      <artifactId>statefun-flink-core</artifactId>
      <version>3.3.0</version>
    </dependency>
    <!-- Without it Flink logs nothing. -->
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.8.1</version>
      </plugin>
    </plugins>
  </build>
</project>
