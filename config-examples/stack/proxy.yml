image: docker.io/library/nginx:stable
restart: always
after: [app]
net: [frontend, backend]
ports: ["8080:80"]
files:
  /etc/nginx/nginx.conf: {source: files/nginx.conf}
command: [nginx, -g, daemon off;]
